#include <gmock/gmock.h>

#include <cstring>
#include <vector>

#include "programs/program.hpp"
#include "scant/io.hpp"

namespace scant::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Replay : public ProgramTest {
 protected:
  // [1, 2] times the rows [1, 1] * 2 and [2, 1] * 3.
  Outcome replay(const std::string& options, const std::string& op = "scaled_mm") const {
    const std::vector<float> a{1, 2};
    const std::vector<uint8_t> b{0x38, 0x38, 0x40, 0x38};
    const std::vector<float> scale{2, 3};
    const Status written = io::write_safetensors(
        path("given"),
        {{"in.a", view(a, {1, 2})}, {"in.b", view(b.data(), DType::e4m3, {2, 2})}, {"in.scale_b", view(scale, {2, 1})}},
        {{"op", op},
         {"format_a", "f32"},
         {"scaling_a", "none"},
         {"format_b", "e4m3"},
         {"scaling_b", "row"},
         {"out_dtype", "f32"}});
    EXPECT_TRUE(written.ok()) << written.message();
    return run(SCANT_REPLAY, "given written " + options);
  }

  std::vector<float> result() const {
    const Result<io::Safetensors> file = io::Safetensors::open(path("written"));
    if (!file.ok() || !file->contains("out.out")) return {};
    const View out = *file->tensor("out.out");
    std::vector<float> values(static_cast<std::size_t>(out.size()));
    std::memcpy(values.data(), out.data(), values.size() * sizeof(float));
    return values;
  }

  static auto is_the_product() { return ElementsAre(testing::FloatNear(6, 0.03F), testing::FloatNear(12, 0.06F)); }
};

TEST_F(Replay, WritesTheResultAndNamesTheKernel) {
  const Outcome outcome = replay("--isa scalar --threads 3");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out,
              AllOf(HasSubstr(R"("kernel":"cpu scalar)"), HasSubstr(R"("launches":0)"), Not(HasSubstr("median_ms"))));
  EXPECT_THAT(result(), is_the_product());
}

TEST_F(Replay, TimesColdCallsAndStillWritesOneResult) {
  const Outcome outcome = replay("--backend reference --time 0.01 --cold-mb 1");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, AllOf(HasSubstr(R"("kernel":"reference)"), HasSubstr(R"("median_ms":)")));
  EXPECT_THAT(result(), is_the_product());
}

TEST_F(Replay, PassesOnTheLibrarysRefusalOfABackend) {
  for (const char* options : {"--backend cuda", "--backend cuda-emulated --sm 90"}) {
    const Outcome outcome = replay(options);
    EXPECT_EQ(outcome.status, 2) << options;
    EXPECT_THAT(outcome.err, HasSubstr("backend \"cuda\" was requested"));
    EXPECT_FALSE(std::filesystem::exists(path("written")));
  }
}

TEST_F(Replay, DoesNotPassOffAMistakeAsARefusal) {
  for (const char* options : {"--threads 0", "--threads 2x", "--time", "--cold-mb 1", "--fast 1", "third"}) {
    EXPECT_EQ(replay(options).status, 1) << options;
  }
  EXPECT_EQ(replay("", "no_such_op").status, 1);
}

}  // namespace
}  // namespace scant::test
