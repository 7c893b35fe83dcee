// The headers' functions behind one C signature: buffers, the result first, and an element count.
#include <fenv.h>
#include <sys/mman.h>
#include <unistd.h>

#include <type_traits>

#include "opmill/math.h"

using namespace opmill;

template <class T>
using Vector = std::conditional_t<std::is_same_v<T, bool>, Mask, Vec<T>>;

template <class... T>
constexpr bool kPlain = (std::is_trivial_v<T> && ...);
static_assert(kPlain<Mask, Vec<float>, Vec<double>, Vec<int64_t>>);

#define EXPORT(name) extern "C" void name(void** buffers, [[maybe_unused]] int64_t count)
#define EACH for (int64_t i = 0; i < count; ++i)
#define EACH_VECTOR for (int64_t i = 0; i < count; i += kLanes)
#define AT(T, buffer) (static_cast<T*>(buffers[buffer]) + i)
#define LOAD(T, buffer) Vector<T>::load(AT(T, buffer))
#define DTYPE (*static_cast<Dtype*>(buffers[2]))

EXPORT(lanes) { *static_cast<int64_t*>(buffers[0]) = kLanes; }

// The assertion proves that scalars and a vector mix in any order, and give the right type.
#define ROW(name, R, T, operands, ...)                                                            \
  static constexpr auto name##_##T = [](auto a, [[maybe_unused]] auto b, [[maybe_unused]] auto c) \
                                         __attribute__((always_inline)) { return __VA_ARGS__; };  \
  static_assert(gives<R, T, operands, decltype(name##_##T)>());                                   \
  EXPORT(scalar_##name##_##T) {                                                                   \
    EACH* AT(R, 0) = name##_##T(*AT(T, 1), *AT(T, operands > 1 ? 2 : 1), *AT(T, operands));       \
  }                                                                                               \
  EXPORT(vector_##name##_##T) {                                                                   \
    EACH_VECTOR name##_##T(LOAD(T, 1), LOAD(T, operands > 1 ? 2 : 1), LOAD(T, operands))          \
        .store(AT(R, 0));                                                                         \
  }

template <class R, class T, int Operands, class F>
constexpr bool gives() {
  using std::invoke_result_t, std::is_same_v;
  using V = Vector<T>;
  bool right = is_same_v<invoke_result_t<F, T, T, T>, R> &&
               is_same_v<invoke_result_t<F, V, T, T>, Vector<R>>;
  if constexpr (Operands > 1) right &= is_same_v<invoke_result_t<F, T, V, T>, Vector<R>>;
  if constexpr (Operands > 2) right &= is_same_v<invoke_result_t<F, T, T, V>, Vector<R>>;
  return right;
}

#include "rows.inc"

ROW(fma, float, float, 3, math::fma(a, b, c))
ROW(fma, double, double, 3, math::fma(a, b, c))

#define CONVERT(To, From)                                                                \
  EXPORT(scalar_##From##_to_##To) { EACH* AT(To, 0) = math::convert<To>(*AT(From, 1)); } \
  EXPORT(vector_##From##_to_##To) { EACH_VECTOR math::convert<To>(LOAD(From, 1)).store(AT(To, 0)); }

#define KIND(T)                                                                                  \
  CONVERT(bool, T)                                                                               \
  CONVERT(int64_t, T)                                                                            \
  CONVERT(float, T)                                                                              \
  CONVERT(double, T)                                                                             \
  EXPORT(load_as_##T) {                                                                          \
    EACH* AT(T, 0) = load_as<T>(static_cast<char*>(buffers[1]) + i * item_size(DTYPE), DTYPE);   \
  }                                                                                              \
  EXPORT(store_as_##T) {                                                                         \
    EACH store_as(static_cast<char*>(buffers[0]) + i * item_size(DTYPE), DTYPE, *AT(T, 1));      \
  }                                                                                              \
  EXPORT(scalar_where_##T) { EACH* AT(T, 0) = math::where(*AT(bool, 1), *AT(T, 2), *AT(T, 3)); } \
  EXPORT(vector_where_##T) {                                                                     \
    EACH_VECTOR math::where(LOAD(bool, 1), LOAD(T, 2), LOAD(T, 3)).store(AT(T, 0));              \
  }                                                                                              \
  EXPORT(splat_##T) { EACH_VECTOR Vector<T>(*AT(T, 1)).store(AT(T, 0)); }                        \
  EXPORT(index_##T) { EACH_VECTOR for (int j = 0; j < kLanes; ++j) AT(T, 0)[j] = LOAD(T, 1)[j]; }
KIND(bool)
KIND(int64_t)
KIND(float)
KIND(double)

#define CAST(name, R, T)                                                         \
  EXPORT(scalar_##name##_##T) { EACH* AT(R, 0) = math::name(*AT(T, 1), DTYPE); } \
  EXPORT(vector_##name##_##T) { EACH_VECTOR math::name(LOAD(T, 1), DTYPE).store(AT(R, 0)); }
CAST(round_to, float, float)
CAST(round_to, double, double)
CAST(truncate_to, int64_t, float)
CAST(truncate_to, int64_t, double)
CAST(wrap_to, int64_t, int64_t)

#define STORAGE(dtype, S, T)                                                   \
  EXPORT(load_##dtype) { EACH_VECTOR Vec<T>::load(AT(S, 1)).store(AT(T, 0)); } \
  EXPORT(store_##dtype) { EACH_VECTOR LOAD(T, 1).store(AT(S, 0)); }
STORAGE(float16, Half, float)
STORAGE(bfloat16, BFloat16, float)
STORAGE(float8_e4m3fn, Float8E4M3, float)
STORAGE(float8_e5m2, Float8E5M2, float)
STORAGE(float8_e8m0fnu, Float8E8M0, float)
STORAGE(int8, int8_t, int64_t)
STORAGE(uint8, uint8_t, int64_t)
STORAGE(int16, int16_t, int64_t)
STORAGE(uint16, uint16_t, int64_t)
STORAGE(int32, int32_t, int64_t)
STORAGE(uint32, uint32_t, int64_t)

#define MOVES(T)                                                                            \
  EXPORT(compress_##T) { EACH_VECTOR compress(LOAD(T, 1), LOAD(bool, 2)).store(AT(T, 0)); } \
  EXPORT(expand_##T) { EACH_VECTOR expand(LOAD(T, 1), LOAD(bool, 2)).store(AT(T, 0)); }
MOVES(int64_t)
MOVES(float)
MOVES(double)

// Gives each lane the value of its whole vector.
#define ACROSS(name, R, ...) \
  EXPORT(name) { EACH_VECTOR Vector<R>(__VA_ARGS__).store(AT(R, 0)); }
ACROSS(reduce_add_float, float, reduce_add(LOAD(float, 1)))
ACROSS(reduce_max_float, float, reduce_max(LOAD(float, 1)))
ACROSS(reduce_min_float, float, reduce_min(LOAD(float, 1)))
ACROSS(reduce_add_double, double, reduce_add(LOAD(double, 1)))
ACROSS(reduce_max_double, double, reduce_max(LOAD(double, 1)))
ACROSS(reduce_min_double, double, reduce_min(LOAD(double, 1)))
ACROSS(mask_any, bool, any(LOAD(bool, 1)))
ACROSS(mask_all, bool, all(LOAD(bool, 1)))
ACROSS(mask_bits, int64_t, LOAD(bool, 1).bits())
ACROSS(mask_from_bits, bool, Mask::from_bits(*AT(int64_t, 1)))
ACROSS(mask_first, bool, Mask::first(*AT(int64_t, 1)))
ACROSS(mask_equal, bool, LOAD(bool, 1) == LOAD(bool, 2))
ACROSS(iota, int64_t, Vec<int64_t>::iota() + i)
ACROSS(quotient, int64_t, LOAD(int64_t, 1) / LOAD(int64_t, 2))

EXPORT(gather) {
  const float* middle = static_cast<float*>(buffers[1]) + 100;
  Vec<float>::gather(middle, count).store(static_cast<float*>(buffers[0]));
}

EXPORT(transposed) {
  Vec<float> rows[kLanes];
  EACH_VECTOR rows[i / kLanes] = LOAD(float, 1);
  transpose(rows);
  EACH_VECTOR rows[i / kLanes].store(AT(float, 0));
}

// Moves `count` floats through the end of a page that has no neighbour.
EXPORT(through_page_end) {
  const long page = sysconf(_SC_PAGESIZE);
  void* pages = mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  float* end = static_cast<float*>(pages) + page / sizeof(float);
  mprotect(end, page, PROT_NONE);
  Vec<float>::load(static_cast<float*>(buffers[1])).store_first(end - count, count);
  Vec<float>::load_first(end - count, count).store(static_cast<float*>(buffers[0]));
  munmap(pages, 2 * page);
}

EXPORT(exp_underflows) {
  void (*volatile opaque)(void**, int64_t) = vector_exp_float;
  feclearexcept(FE_UNDERFLOW);
  opaque(buffers, count);
  *static_cast<float*>(buffers[0]) = fetestexcept(FE_UNDERFLOW) != 0;
}
