// The CPU side of cuda_by_hand.yaml. The arguments have passed the op's checks.
#include <ATen/Dispatch.h>
#include <ATen/OpMathType.h>
#include <ATen/core/Tensor.h>

namespace demo {

at::Tensor decayed_total_cpu(const at::Tensor& x, double decay) {
  const at::Tensor input = x.contiguous();
  const at::Tensor result = x.new_empty(x.sizes());
  const int64_t length = x.size(-1), count = x.numel();
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "decayed_total", [&] {
    using Real = at::opmath_type<scalar_t>;
    const scalar_t* from = input.const_data_ptr<scalar_t>();
    scalar_t* to = result.mutable_data_ptr<scalar_t>();
    for (int64_t start = 0; start < count; start += length) {
      Real total = 0;
      for (int64_t n = start; n < start + length; ++n) {
        total = Real(decay) * total + Real(from[n]);
        to[n] = total;
      }
    }
  });
  return result;
}

at::Tensor decayed_total_backward_cpu(const at::Tensor& grad, double decay) {
  return decayed_total_cpu(grad.flip(-1), decay).flip(-1);
}

}  // namespace demo
