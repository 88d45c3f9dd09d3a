// Teaches a small net exclusive or, through the C API.

#include <stdio.h>
#include <stdlib.h>
#include <tally/c_api.h>

static void Check(TallyStatus status) {
  if (status == kTallyOk) return;
  fprintf(stderr, "%s\n", TallyLastError());
  exit(EXIT_FAILURE);
}

static float TrainStep(TallyNet net, TallyOptimizer optimizer, TallyArray x, TallyArray labels) {
  TallyArray logits;
  TallyArray loss;
  float value;
  Check(TallyScopeEnter());
  TallySetRecording(true);
  Check(TallyNetForward(net, x, &logits));
  Check(TallyBinary(kTallyCrossEntropy, logits, labels, &loss));
  TallySetRecording(false);
  Check(TallyBackward(loss));
  Check(TallyOptimizerStep(optimizer));
  Check(TallyArrayRead(loss, kTallyFloat32, &value, 1));
  Check(TallyScopeExit());  // Releases the logits and the loss.
  return value;
}

int main(void) {
  const float bits[] = {0, 0, 0, 1, 1, 0, 1, 1};
  const int32_t answers[] = {0, 1, 1, 0};
  const int64_t shape[] = {4, 2};
  TallyRuntime runtime;
  TallyArray x;
  TallyArray labels;
  TallyNet net;
  TallyOptimizer optimizer;

  Check(TallyScopeEnter());
  Check(TallyRuntimeCreate(NULL, &runtime));
  Check(TallyArrayCreate(runtime, "x", kTallyFloat32, bits, 8, shape, 2, &x));
  Check(TallyArrayCreate(runtime, "labels", kTallyInt32, answers, 4, shape, 1, &labels));
  Check(TallyNetCreate("xor", &net));
  Check(TallyNetAddDense(net, 8, kTallyActTanh));
  Check(TallyNetAddDense(net, 2, kTallyActNone));
  Check(TallyNetInitialize(net, runtime));
  Check(TallyAdamCreate(net, 0.05, &optimizer));

  for (int step = 0; step <= 100; ++step) {
    const float loss = TrainStep(net, optimizer, x, labels);
    if (step % 25 == 0) printf("step %3d  loss %.4f\n", step, loss);
  }
  Check(TallyScopeExit());
  return EXIT_SUCCESS;
}
