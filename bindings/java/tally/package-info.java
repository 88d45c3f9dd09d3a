/**
 * Tally for Java. Arrays, nets, optimizers and runtimes are {@link tally.Resource}s, whose native
 * memory is best freed by a {@link tally.ResourceScope}.
 *
 * <p>A wrong shape, type or value throws {@link java.lang.IllegalArgumentException}, and the use of
 * a closed resource {@link java.lang.IllegalStateException}. Other native failures throw {@link
 * tally.TallyException}, or {@link java.io.IOException} if a file is at fault.
 */
package tally;
