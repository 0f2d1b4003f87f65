// gather_rows() gives the bits of dequantize(), for the rows that its ids name.
#include <string>
#include <vector>

#include "support/gptq_oracle.hpp"
#include "support/random.hpp"

namespace scant::test {
namespace {

SCANT_TARGET_SUITE(Gather, every_target({"sm80", "sm90_reversed"}));

// i32 [height, width], of which the first two are the table's last row and its first.
Grid random_row_ids(int64_t table_rows, int64_t height, int64_t width) {
  Random random(static_cast<uint64_t>(table_rows + height + width));
  const auto last = static_cast<int>(table_rows - 1);
  Grid ids(DType::i32, height, width);
  for (int64_t i = 0; i < height * width; ++i)
    ids.set(i / width, i % width, static_cast<uint32_t>(i == 0 ? last : random.between(0, i == 1 ? 0 : last)));
  return ids;
}

// An id that names no row gives NaN.
Grid picked_rows(const Grid& table, const Grid& ids) {
  Grid rows(table.dtype(), ids.rows() * ids.cols(), table.cols());
  for (int64_t r = 0; r < rows.rows(); ++r) {
    const int64_t id = ids.get(r / ids.cols(), r % ids.cols());
    for (int64_t k = 0; k < rows.cols() && id < table.rows(); ++k) rows.set(r, k, table.get(id, k));
  }
  return rows;
}

Status run_gather(const Target& target, const Operand& table, const View& ids, const MutView& y) {
  return target.run([&](const Context& ctx) { return gather_rows(ctx, table, ids, y, {target.backend()}); });
}

// `table` is in the target's memory, and `values` is all of it.
testing::AssertionResult gathers(Target target, const Operand& table, const Grid& values, int64_t count = 5,
                                 Placement placement = Placement::packed) {
  const Grid ids = random_row_ids(values.rows(), 1, count).placed(placement);
  const Grid y(values.dtype(), count, values.cols(), placement);
  const View listed = target.place(ids).at(0);
  const MutView to = target.place_output(y);
  const Status status = run_gather(target, table, listed, to);
  return status.ok() ? same_bits(y, picked_rows(values, ids)) : succeeded(status);
}

void expect_gathers(Target target, const Matrix& x, DType dtype, Placement placement = Placement::packed) {
  const Operand table = x.operand_on(target);
  EXPECT_TRUE(gathers(target, table, dequantize_by_definition(x, dtype), 5, placement)) << x;
}

void expect_gathers_also_repacked(Target target, const Operand& table, const Grid& values) {
  EXPECT_TRUE(gathers(target, table, values));
  const Operand repacked = run_repack(target, table);
  EXPECT_TRUE(gathers(target, repacked, values)) << "repacked";
}

TEST_P(Gather, TakesEveryLayout) {
  std::vector<Layout> layouts = all_layouts();
  layouts.insert(layouts.end(), {f32, f16, bf16});
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    const Matrix x = random_matrix(layouts[i], 131, i % 2 == 0 ? 160 : 275, i, 16);
    SCOPED_TRACE(x);
    expect_gathers_also_repacked(target(), x.operand_on(target()), dequantize_by_definition(x, wide_dtypes[i % 3]));
  }
}

TEST_P(Gather, TakesEveryGptqFormatAndGrouping) {
  Random random(1);
  const int64_t sizes[] = {-1, 1, 24, 32, 128, int64_t{1} << 40};
  for (const GptqLayout each : every_gptq_layout(-1)) {
    for (const Grouping grouping : {Grouping::natural, random.pick(scattered_groupings)}) {
      const GptqLayout layout{each.format, each.bits, random.pick(sizes)};
      const PlainLayer w = random_layer(layout, 37, random.coin() ? 288 : 301, grouping, random.pick(wide_dtypes));
      SCOPED_TRACE(w);
      expect_gathers_also_repacked(target(), w.packed().operand_on(target()),
                                   dequantize_by_definition(w, random.pick(wide_dtypes)));
    }
  }
}

TEST_P(Gather, KeepsTheSignOfZeroAndTheOrderOfNvfp4sScales) {
  const PlainLayer zeros = filled_layer({GptqFormat::gptq, 4, 32}, 16, 32, 5, 5, -2);
  const Operand layer = zeros.packed().operand_on(target());
  EXPECT_TRUE(gathers(target(), layer, dequantize_by_definition(zeros, DType::f32)));
  Matrix x = random_matrix(nvfp4, 4, 64, 2);
  for (const float global : {0.37F, 1e-41F, 2e36F}) {
    x.global = scalar(global);
    expect_gathers(target(), x, DType::f32);
  }
}

TEST_P(Gather, TensorsMayLieAnywhere) {
  const PlainLayer w = random_layer({GptqFormat::gptq, 3, 32}, 19, 90, Grouping::shuffled);
  for (const Placement where : awkward_placements) {
    SCOPED_TRACE(where);
    for (const Layout layout : {bf16, fp8_per_row, nvfp4})
      expect_gathers(target(), random_matrix(layout, 7, 101, 3).padded(1, 30).placed(where, where), DType::f16, where);
    const Operand layer = w.packed({where, where, where, where}).operand_on(target());
    EXPECT_TRUE(gathers(target(), layer, dequantize_by_definition(w, DType::f32), 3, where));
  }
}

TEST_P(Gather, SplitsManyRowsAndLongOnes) {
  for (const auto& [count, cols] : {std::pair(130, 288), std::pair(2, 33024)}) {
    const Matrix x = random_matrix(mxfp4, 3, cols, 4);
    const Operand table = x.operand_on(target());
    EXPECT_TRUE(gathers(target(), table, dequantize_by_definition(x, DType::bf16), count));
  }
}

TEST_P(Gather, IdsMayHaveLeadingAxesOrNone) {
  const Matrix x = random_matrix(int8_per_row, 9, 40, 5);
  const Operand table = x.operand_on(target());
  const Grid values = dequantize_by_definition(x, DType::f32);
  for (const Placement placement : {Placement::packed, Placement::transposed}) {
    const Grid ids = random_row_ids(9, 3, 4).placed(placement);
    const Grid y(DType::f32, 12, 40);
    const View listed = target().place(ids);
    const MutView to = target().place_output(y).reshaped({3, 4, 40});
    const int64_t before = target().launches();
    EXPECT_TRUE(succeeded(run_gather(target(), table, listed, to)));
    EXPECT_LE(target().launches() - before, placement == Placement::packed ? 1 : 3);
    EXPECT_TRUE(same_bits(y, picked_rows(values, ids)));
  }
  const Grid id = random_row_ids(9, 1, 1);
  const Grid row(DType::f32, 1, 40);
  const View one = target().place(id).reshaped({});
  const MutView to = target().place_output(row).at(0);
  EXPECT_TRUE(succeeded(run_gather(target(), table, one, to)));
  EXPECT_TRUE(same_bits(row, picked_rows(values, id)));
  EXPECT_TRUE(succeeded(run_gather(target(), table, target().null_tensor(DType::i32, {2, 0}),
                                   target().null_tensor(DType::f32, {2, 0, 40}))));
}

// Row 6 is padding, so it can be read but is no row.
TEST_P(Gather, NamesABadId) {
  const Matrix x = random_matrix(nvfp4, 6, 48, 6).padded(2, 16);
  const Operand table = x.operand_on(target());
  for (const int32_t bad : {6, -1, INT32_MAX, INT32_MIN}) {
    Grid ids = random_row_ids(6, 2, 3);
    ids.set(1, 2, static_cast<uint32_t>(bad));
    const Grid y(DType::bf16, 6, 48);
    const View listed = target().place(ids);
    const MutView to = target().place_output(y).reshaped({2, 3, 48});
    const std::string words = "gather_rows: ids holds " + std::to_string(bad);
    const Status status = run_gather(target(), table, listed, to);
    if (target().is_card()) {
      EXPECT_TRUE(refused(status, words));
      EXPECT_TRUE(same_bits(y, picked_rows(dequantize_by_definition(x, DType::bf16), ids)));
    } else {
      EXPECT_TRUE(refused(status, words + " at [1, 2], but an index must be at least 0 and below 6"));
      EXPECT_TRUE(y.untouched());
    }
  }
}

TEST_P(Gather, RefusesArgumentsThatDoNotFit) {
  const View table = target().place(random_values(DType::f32, 4, 8, 7));
  const View ids = target().place(random_row_ids(4, 1, 2)).at(0);
  const Grid out(DType::f32, 2, 8);
  const MutView y = target().place_output(out);
  EXPECT_TRUE(refused(run_gather(target(), table, table.at(0), y), "ids has dtype f32"));
  EXPECT_TRUE(refused(run_gather(target(), table, {}, y), "ids is absent"));
  EXPECT_TRUE(refused(run_gather(target(), table.reshaped({2, 2, 8}), ids, y), "table has shape [2, 2, 8]"));
  EXPECT_TRUE(refused(run_gather(target(), table, ids, y.reshaped({4, 4})), "must be [2, 8]"));
  EXPECT_TRUE(out.untouched());
}

}  // namespace
}  // namespace scant::test
