"""An op's call as a program: require, let, allocate, launch."""
