/* Gathers a number from every rank, through the C API and on the CPU back end. Start one process
 * for each rank, with torchrun, mpirun or srun. */

#include <stdio.h>
#include <stdlib.h>
#include <unjam/unjam.h>

static void check(unjam_status status) {
  if (status == UNJAM_OK) return;
  fprintf(stderr, "%s\n", unjam_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  const unjam_options options = {.struct_size = sizeof options, .device = UNJAM_DEVICE_CPU};
  unjam_context* context = NULL;
  unjam_group* world = NULL;
  int rank = 0;
  int size = 0;
  check(unjam_context_join_from_environment(&options, &context));
  check(unjam_context_world(context, &world));
  check(unjam_group_rank(world, &rank));
  check(unjam_group_size(world, &size));

  const int32_t square = rank * rank;
  int32_t* squares = calloc((size_t)size, sizeof *squares);
  if (squares == NULL) return EXIT_FAILURE;

  const unjam_call call = {.struct_size = sizeof call,
                           .collective = UNJAM_ALL_GATHER,
                           .input = &square,
                           .output = squares,
                           .count = 1,
                           .type = UNJAM_INT32};
  check(unjam_group_run(world, &call, NULL));

  if (rank == 0) {
    printf("squares:");
    for (int i = 0; i < size; ++i) printf(" %d", (int)squares[i]);
    printf("\n");
  }

  free(squares);
  unjam_group_destroy(world);
  unjam_context_destroy(context);
  return EXIT_SUCCESS;
}
