// Constant tables of generated code.
#pragma once

#include <initializer_list>

namespace opmill {

// Written in braces inside a constant at namespace scope, its items live as long as that does.
template <class T>
using List = std::initializer_list<T>;

template <class T>
constexpr const T& item(List<T> list, int place) {
  return list.begin()[place];
}

template <class T>
constexpr int count(List<T> list) {
  return int(list.size());
}

}  // namespace opmill
