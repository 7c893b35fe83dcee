#pragma once

#include <string_view>

// `flags` gives GREETING, with all that a shell or ninja would act on.
static_assert(std::string_view(GREETING) == "a b; $(c) `d` $e");
