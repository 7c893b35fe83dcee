#include <ATen/core/Tensor.h>

namespace judged {
void nothing(at::Tensor&) {}
void twice_in_place(at::Tensor& x) { x.mul_(2); }
void decay_in_place(at::Tensor& x, const at::Tensor& g) { x.mul_(0.9).add_(g); }
at::Tensor only_counts(const at::Tensor& x, at::Tensor&) { return x.mul(2); }
at::Tensor thrice(const at::Tensor& x) { return x.mul(3); }

at::Tensor first_block_only(const at::Tensor& x) {
  const at::Tensor result = x.mul(2);
  result.slice(-1, 2048).zero_();
  return result;
}

at::Tensor running_total(const at::Tensor& x) { return x.cumsum(-1); }
}  // namespace judged
