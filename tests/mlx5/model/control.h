/* SPDX-License-Identifier: BSD-2-Clause */
/* What a test that knows about the model may ask of it. */
#ifndef MODEL_CONTROL_H
#define MODEL_CONTROL_H

#include <stdio.h>

/* The model has no memory windows. A send may invalidate this key as if it named one. */
#define MLX5_MODEL_WINDOW_KEY 0x77665544

/* Ways in which a machine can differ from the usual one. */
enum mlx5_model_quirk {
	/* Before Linux 5.7, on aarch64 or without PAT: BlueFlame offered, WC mappings refused. */
	MLX5_MODEL_NO_WC_MAPPINGS = 1 << 0,
	MLX5_MODEL_NO_ATOMICS = 1 << 1,
	/* A confidential guest, whose kernel pins no ordinary memory for the card. */
	MLX5_MODEL_CC_DMA_BOUNCE = 1 << 2,
};

#pragma GCC visibility push(default)

/*
 * Call before opening a device. The model then starts no thread, and works only inside
 * mlx5_model_step() and commands, so that a run repeats exactly. Unless @trace is NULL, it gets a
 * line for each doorbell, doorbell record and queue entry that the card sees.
 */
void mlx5_model_use_steps(FILE *trace);

/* Does all the work that can be done now. Every timer that was running expires. */
void mlx5_model_step(void);

/* Makes the next send that the card takes up fail with @syndrome, whatever it is. */
void mlx5_model_fail_send(unsigned char syndrome);

/* Makes the command or mapping that follows @skip others fail with @error. */
void mlx5_model_fail_command(unsigned int skip, int error);

/* Takes enum mlx5_model_quirk, for devices that are opened afterwards. */
void mlx5_model_set_quirks(unsigned int quirks);

/* Pulls out every card that is open. */
void mlx5_model_unplug(void);

/* How many objects and mapped pages the kernel holds for this process. */
unsigned int mlx5_model_resources(void);

/* The pages that the kernel has pinned for doorbells. It searches them for each new queue. */
unsigned int mlx5_model_dbrec_pages(void);

#pragma GCC visibility pop

#endif
