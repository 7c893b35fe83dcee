class MachineError(RuntimeError):
    """Machine code cannot be read or executed, or it broke a rule of CUDA."""
