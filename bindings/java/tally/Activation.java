package tally;

/** What a dense layer applies to its result. */
public enum Activation { // In the order of TallyActivation.
  NONE,
  RELU,
  TANH,
  SIGMOID,
  GELU
}
