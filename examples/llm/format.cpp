#include "format.hpp"

#include <scant/exceptions.hpp>

namespace llm {

using scant::DType;
using scant::or_throw;

scant::Tensor dense_copy(const scant::Context& ctx, const scant::Operand& w, DType dtype) {
  scant::Tensor copy = or_throw(scant::Tensor::zeros(dtype, {w.rows(), w.cols()}));
  or_throw(scant::dequantize(ctx, w, copy.view()));
  return copy;
}

scant::Weight encoded(const scant::Context& ctx, const scant::Weight& w, const Encoding& encoding) {
  if (std::holds_alternative<AsStored>(encoding)) return w;
  if (const auto* dtype = std::get_if<DType>(&encoding)) return dense_copy(ctx, w, *dtype);
  const scant::Weight dense = w.operand().layout().scaling == scant::Scaling::none ? w : dense_copy(ctx, w, DType::f32);
  const scant::View& values = dense.operand().data();
  if (const auto* layout = std::get_if<scant::Layout>(&encoding))
    return or_throw(scant::quantized(ctx, values, *layout));
  scant::GptqQuantizeOptions options;
  options.symmetric = false;  // the zero points are stored either way
  return or_throw(scant::quantized(ctx, values, std::get<scant::GptqLayout>(encoding), options));
}

}  // namespace llm
