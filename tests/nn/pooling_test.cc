#include "tally/backend/convolution.h"
#include "tally/ndarray/array_state.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

class PoolingTest : public RuntimeTest {
 protected:
  template <typename Layer>
  NDArray Through(Layer layer, const NDArray& x) {
    layer.Initialize(cpu_);
    return layer(x);
  }

  Floats MaxPoolGradient(NDArray x, Size2d kernel) {
    x.AttachGrad();
    const Record record;
    Sum(MaxPool(x, kernel)).Backward();
    return Values(x.grad());
  }
};

TEST_F(PoolingTest, EachLayerCallsItsFunction) {
  const NDArray image = Counting({1, 1, 2, 4});
  const NDArray sequence = Counting({1, 1, 4});
  EXPECT_EQ(Values(Through(nn::MaxPool2d(2), image)), (Floats{5, 7}));
  EXPECT_EQ(Values(Through(nn::AvgPool2d(2, {.stride = 1}), image)), (Floats{2.5, 3.5, 4.5}));
  EXPECT_EQ(Values(Through(nn::MaxPool1d(2, {.padding = 1}), sequence)), (Floats{0, 2, 3}));
  EXPECT_EQ(Values(Through(nn::AvgPool1d(2), sequence)), (Floats{0.5, 2.5}));
  EXPECT_EQ(Values(Through(nn::GlobalMaxPool(), image)), Floats{7});
  EXPECT_EQ(Values(Through(nn::GlobalAvgPool(), image)), Floats{3.5});
  EXPECT_EQ(Through(nn::Upsample({3, 2}), image).shape(), (Shape{1, 1, 6, 8}));
  EXPECT_EQ(Values(Through(nn::Upsample(2, {.mode = Interpolation::kBilinear}), sequence)),
            (Floats{0, 0.25, 0.75, 1.25, 1.75, 2.25, 2.75, 3}));
  EXPECT_EQ(Values(Through(nn::AdaptiveMaxPool1d(3), sequence)), (Floats{1, 2, 3}));
  EXPECT_EQ(Values(Through(nn::AdaptiveAvgPool1d(3), sequence)), (Floats{0.5, 1.5, 2.5}));
  EXPECT_EQ(Values(Through(nn::AdaptiveMaxPool2d({1, 3}), image)), (Floats{5, 6, 7}));
  EXPECT_EQ(Values(Through(nn::AdaptiveAvgPool2d(1), image)), Floats{3.5});

  EXPECT_THROW_WITH(Through(nn::MaxPool2d(2), sequence), InvalidArgument,
                    "must be [batch, channels, height, width]");
  EXPECT_THROW_WITH(nn::AvgPool1d(0), InvalidArgument, "the kernel is 0");
  EXPECT_THROW_WITH(nn::Upsample(-2), InvalidArgument, "the factor is -2");
  EXPECT_THROW_WITH(nn::AdaptiveAvgPool2d(0), InvalidArgument, "the size is 0");
}

TEST_F(PoolingTest, FlattenFollowsTheIndicesAndNotTheMemory) {
  const NDArray flat = Through(nn::Flatten(), Permute(Counting({1, 1, 3, 2}), {0, 3, 1, 2}));
  EXPECT_EQ(flat.shape(), (Shape{1, 6}));
  EXPECT_EQ(Values(flat), (Floats{0, 2, 4, 1, 3, 5}));
  EXPECT_EQ(Through(nn::Flatten(), Zeros(cpu_, {0, 2, 3})).shape(), (Shape{0, 6}));
  EXPECT_THROW_WITH(Through(nn::Flatten(), Zeros(cpu_, {})), InvalidArgument, "scalar");
}

TEST_F(PoolingTest, TheFirstOfEqualMaximaGetsTheGradient) {
  EXPECT_EQ(MaxPoolGradient(FromVector<float>(cpu_, {0, 1, 1, 1}, {1, 1, 2, 2}), 2),
            (Floats{0, 1, 0, 0}));
}

TEST_F(PoolingTest, ChannelsLastAreNeverCopiedAndMaximaSaveAByteEach) {
  NDArray pixels = RandomNormal(cpu_, {4, 8, 8, 16});
  pixels.AttachGrad();
  nn::BatchNorm norm;
  norm.Initialize(cpu_);
  const Record record;
  const NDArray normalized = norm(Permute(pixels, {0, 3, 1, 2}));
  EXPECT_TRUE(internal::HasChannelsLast(internal::SpecOf(normalized)));
  cpu_.ResetPeak();
  const size_t before = cpu_.memory().live_bytes;
  const NDArray pooled = MaxPool(normalized, 2);
  EXPECT_TRUE(internal::HasChannelsLast(internal::SpecOf(pooled)));
  EXPECT_EQ(cpu_.memory().peak_bytes - before, pooled.shape().num_elements() * (sizeof(float) + 1));
}

// It is large enough for several tasks. The windows are tiled, and then overlap.
TEST_F(PoolingTest, TheGradientOfMaximaTakesThatOfAnActivation) {
  const NDArray images = Permute(RandomNormal(cpu_, {9, 41, 38, 6}), {0, 3, 1, 2});
  for (const int64_t kernel : {2, 3}) {
    const auto gradient = [kernel](const NDArray& input) {
      NDArray x = input.Detach();
      x.AttachGrad();
      const Record record;
      const NDArray pooled = MaxPool(Tanh(x), {kernel, kernel}, {.stride = 2});
      Sum(pooled * pooled).Backward();
      return x.grad();
    };
    const auto captured = Capture(gradient);
    EXPECT_TRUE(Values(captured(images)) == Values(gradient(images))) << kernel;
    EXPECT_THAT(captured.GraphText(), ::testing::HasSubstr("max_pool_gradient+tanh_gradient"));
  }
}

}  // namespace
}  // namespace tally::testing
