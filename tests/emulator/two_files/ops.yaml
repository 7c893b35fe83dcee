- func: two_files::scale(Tensor x, float by) -> Tensor
  tensors:
    x: float32[N]
    result: float32[N]
  dispatch: {CPU: scale_cpu, CUDA: scale_cuda}
  sources: [module.cpp, kernel.cu]
  include_dirs: my headers
  flags:
    cxx:
      - -DGREETING="a b; $(c) `d` $e"
      - -DSHIFT=100
    nvcc: [-D, SHIFT=200, -lineinfo]

- func: two_files::lacking(Tensor x) -> Tensor
  compute: x
  dispatch: {CUDA: lacking}
  sources: [lacking.cu]
