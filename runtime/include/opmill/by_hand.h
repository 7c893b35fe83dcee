// Joins a binding to a hand-written function. The call is compiled in the function's own unit, so
// it may take tensors by value, `float` for `double`, and whatever else C++ converts to.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace opmill::handwritten {

using Results = std::vector<at::Tensor>;

// `Held` is a tuple of the op's arguments.
template <class Held>
struct Call {
  Held arguments;
  Results results;
};

// The form of an argument that converts to the most types of parameter.
inline std::vector<int64_t> hold(at::IntArrayRef list) { return list.vec(); }
inline std::string hold(std::string_view text) { return std::string(text); }
inline std::optional<std::string> hold(std::optional<std::string_view> text) {
  return text ? std::optional(std::string(*text)) : std::nullopt;
}
template <class T>
T hold(const T& value) {
  return value;
}

// The tuple for a function with these parameters.
template <class... Parameters>
using Holding = std::tuple<decltype(hold(std::declval<Parameters>()))...>;

inline Results listed(const at::Tensor& result) { return {result}; }
inline Results listed(Results results) { return results; }
template <class... Tensors>
Results listed(const std::tuple<Tensors...>& results) {
  return std::apply([](const auto&... each) { return Results{each...}; }, results);
}
inline Results listed(const std::pair<at::Tensor, at::Tensor>& results) {
  return {results.first, results.second};
}

template <size_t kResults, class Function, class Held>
Results call(const char* name, Function function, Held& arguments) {
  if constexpr (kResults == 0) {
    std::apply(function, arguments);
    return {};
  } else {
    Results results = listed(std::apply(function, arguments));
    TORCH_CHECK(results.size() == kResults, name, " returned ", results.size(),
                " tensors, but its op has ", kResults);
    return results;
  }
}

}  // namespace opmill::handwritten
