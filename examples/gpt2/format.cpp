#include "format.hpp"

#include <scant/exceptions.hpp>
#include <scant/matmul.hpp>
#include <utility>

namespace gpt2 {

using scant::DType;
using scant::or_throw;
using scant::Tensor;

namespace {

Matrix dense_copy(const scant::Context& ctx, const scant::Operand& w, DType dtype) {
  const auto copy = std::make_shared<Tensor>(or_throw(Tensor::zeros(dtype, {w.rows(), w.cols()})));
  or_throw(scant::dequantize(ctx, w, copy->view()));
  return {copy->view(), copy};
}

Matrix held(scant::Result<scant::Quantized> made) {
  const auto owner = std::make_shared<scant::Quantized>(or_throw(std::move(made)));
  return {owner->operand(), owner};
}

// A checkpoint's transposed and act-order layers gain from it. The others stay in their file.
Matrix repacked(const scant::Context& ctx, const Matrix& w) {
  return or_throw(scant::repacked_bytes(ctx, w.operand)) == 0 ? w : held(scant::repacked(ctx, w.operand));
}

}  // namespace

Matrix encoded(const scant::Context& ctx, const Matrix& w, const Encoding& encoding) {
  if (std::holds_alternative<AsStored>(encoding)) return repacked(ctx, w);
  if (const auto* dtype = std::get_if<DType>(&encoding)) return dense_copy(ctx, w.operand, *dtype);
  const Matrix wide = dense_copy(ctx, w.operand, DType::f32);
  if (const auto* layout = std::get_if<scant::Layout>(&encoding)) {
    return held(scant::quantized(ctx, wide.operand.data(), *layout));
  }
  scant::GptqQuantizeOptions options;
  options.symmetric = false;  // the zero points are stored either way
  return held(scant::quantized(ctx, wide.operand.data(), std::get<scant::GptqLayout>(encoding), options));
}

}  // namespace gpt2
