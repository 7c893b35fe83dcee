from both_back_ends import back_end, three_threads  # noqa: F401
