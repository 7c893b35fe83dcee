import codegen
import opmill as package
import runtime


def test_opmill_offers_what_the_old_names_do():
    assert (package.load, package.loads) == (codegen.load, codegen.loads)
    assert (package.trace, package.fuse) == (codegen.trace, codegen.fuse)
    assert package.TraceError is codegen.TraceError
    assert package.SpecError is codegen.SpecError
    assert package.BuildError is runtime.build.BuildError
    assert package.emulate is runtime.emulate
    assert package.KernelFault is runtime.KernelFault
    assert package.DeviceAssertion is runtime.emulator.DeviceAssertion


def test_importing_it_leaves_torch_alone_and_it_runs_as_a_command(project, python):
    code = "import opmill, sys; print('torch' in sys.modules)"
    assert python("-c", code) == "False\n"
    assert python("-m", "opmill", "check") == "ops.yaml: 1 op, no mistakes\n"
