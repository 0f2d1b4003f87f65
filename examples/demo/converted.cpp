#include "converted.hpp"

#include <scant/exceptions.hpp>

namespace demo {

using scant::DType;
using scant::GptqLayout;
using scant::Layout;
using scant::or_throw;
using scant::Scaling;
using scant::Tensor;

Converted::Converted(const Format& format, const scant::Dims& shape) : format_(format), shape_(shape) {
  if (const auto* gptq = std::get_if<GptqLayout>(&format_)) {
    const scant::GptqStorage need = or_throw(scant::gptq_storage(*gptq, shape[0], shape[1]));
    data_ = or_throw(Tensor::zeros(DType::i32, need.qweight_shape));
    extra_ = or_throw(Tensor::zeros(DType::i32, need.qzeros_shape));
    scale_ = or_throw(Tensor::zeros(DType::f16, need.scales_shape));
    return;
  }
  const Layout layout = std::get<Layout>(format_);
  if (layout.scaling == Scaling::none) {
    data_ = or_throw(Tensor::zeros(layout.format, shape));
    return;
  }
  const scant::Storage need = or_throw(scant::storage(layout, shape[0], shape[1]));
  data_ = or_throw(Tensor::zeros(need.data_dtype, need.data_shape));
  scale_ = or_throw(Tensor::zeros(need.scale_dtype, need.scale_shape));
  if (layout.scaling == Scaling::block_1x16) extra_ = or_throw(Tensor::zeros(DType::f32, {1}));
}

void Converted::fill(const scant::Context& ctx, const scant::View& w) {
  if (const auto* gptq = std::get_if<GptqLayout>(&format_)) {
    scant::GptqQuantizeOptions options;
    options.symmetric = false;  // the zero points are stored either way
    or_throw(scant::quantize(ctx, w, *gptq, {data_.view(), extra_.view(), scale_.view()}, options));
    return;
  }
  const Layout layout = std::get<Layout>(format_);
  or_throw(layout.scaling == Scaling::none
               ? scant::cast(ctx, w, data_.view())
               : scant::quantize(ctx, w, layout, {data_.view(), scale_.view(), extra_.view()}));
}

scant::Operand Converted::operand() const {
  if (const auto* gptq = std::get_if<GptqLayout>(&format_)) {
    const scant::Operand padded = or_throw(scant::gptq(*gptq, data_.view(), extra_.view(), scale_.view()));
    return or_throw(padded.cropped(shape_[0], shape_[1]));
  }
  const Layout layout = std::get<Layout>(format_);
  if (layout.scaling == Scaling::none) return data_.view();
  return or_throw(scant::scaled(layout, data_.view(), scale_.view(), extra_.view()));
}

int64_t Converted::bytes() const {
  int64_t sum = 0;
  for (const scant::View& part : {data_.view(), scale_.view(), extra_.view()}) {
    sum += part.size() * scant::size_of(part.dtype());
  }
  return sum;
}

}  // namespace demo
