#include "cuda/device_quant.hpp"

#include "scant/quant.hpp"
#include "support/assertions.hpp"

namespace scant::test {

using testing::AssertionResult;

DeviceJob::DeviceJob(const Machine& machine, const QuantizeJob& on_host)
    : job(on_host),
      x(machine, on_host.x.data),
      given(machine, on_host.given ? scalar(*on_host.given) : Grid()),
      out(machine, outputs_for(on_host), Role::output) {}

Status DeviceJob::run(const Context& ctx) const {
  QuantizeOptions options;
  (job.layout.scaling == Scaling::block_1x16 ? options.global_scale : options.scale) = given.view();
  options.scale_rounding = job.rounding;
  return quantize(ctx, x.view(), job.layout, {out.data.view(), out.scales.view(), out.global.view()}, options);
}

Matrix run_quantize(const Machine& machine, const QuantizeJob& job) {
  const DeviceJob call(machine, job);
  const Context ctx = machine.context();
  EXPECT_TRUE(succeeded(finished(ctx, call.run(ctx))));
  return call.out.download();
}

Grid run_dequantize(const Machine& machine, const Matrix& x, DType dtype, Placement placement) {
  const MatrixMirror in(machine, x);
  const Mirror out(machine, Grid(dtype, x.rows, x.cols, placement), Role::output);
  const Context ctx = machine.context();
  EXPECT_TRUE(succeeded(finished(ctx, dequantize(ctx, in.operand(), out.view()))));
  return out.download();
}

Matrix run_cast(const Machine& machine, const Matrix& x, DType to, bool saturate, Placement placement) {
  Matrix y(x.layout.with(to), x.rows, x.cols);
  y.data = Grid(y.data.dtype(), y.data.rows(), y.data.cols(), placement);
  const Mirror in(machine, x.data);
  const MatrixMirror out(machine, y, Role::output);
  const Context ctx = machine.context();
  const CastOptions options{x.layout.format, to, saturate, x.layout.nibbles};
  EXPECT_TRUE(succeeded(finished(ctx, cast(ctx, in.view(), out.data.view(), options))));
  return out.download();
}

AssertionResult quantizes(const Machine& machine, const QuantizeJob& job) {
  AssertionResult same = same_bits(run_quantize(machine, job), quantize_by_definition(job));
  if (!same) same << ", quantizing " << job.x << " to " << job.layout << " with " << name(job.rounding);
  return same;
}

AssertionResult dequantizes(const Machine& machine, const Matrix& x, DType dtype, Placement placement) {
  AssertionResult same = same_bits(run_dequantize(machine, x, dtype, placement), dequantize_by_definition(x, dtype));
  if (!same) same << ", dequantizing " << x;
  return same;
}

AssertionResult casts(const Machine& machine, const Matrix& x, DType to, bool saturate, Placement placement) {
  return is_cast(run_cast(machine, x, to, saturate, placement), x, saturate);
}

}  // namespace scant::test
