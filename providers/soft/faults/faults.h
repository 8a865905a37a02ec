/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Faults on demand: which a context has, and when they strike. hca->faults is NULL unless one is
 * in force or waiting, or a sweep is counting, so the layers above test that and no more. Apart
 * from the inline functions, all of this needs all lanes locked.
 */
#ifndef SOFT_FAULTS_FAULTS_H
#define SOFT_FAULTS_FAULTS_H

#include "providers/soft/abi/fault_setting.h"
#include "providers/soft/faults/sweep.h"
#include "providers/soft/hca/hca.h"

/* What a fault can wait for. */
enum fault_trigger {
	TRIGGER_TIME,
	TRIGGER_REQUEST,
	TRIGGER_FAILING_REQUEST, /* these two are what it fails, and not its start */
	TRIGGER_FAILING_ALLOCATION,
};

struct pending_fault {
	struct fault fault;
	enum fault_trigger trigger;
	uint64_t due; /* a reading of the clock or of a count */
};

struct faults {
	struct hca *hca;
	/*
	 * Does to the QPs what a FAULT_PORT, FAULT_UNPLUG or FAULT_QP means. FAULT_CLEAR says that
	 * hca->faults has become NULL.
	 */
	void (*apply)(struct hca *hca, const struct fault *fault);
	struct fault active[FAULT_UNPLUG + 1]; /* by kind; text is empty unless it is in force */
	struct fault ports[MAX_PORTS];	       /* in place of active[FAULT_PORT] */
	/* A bit for each port that carries nothing, by its number. Bit 0 is set if all are. */
	uint32_t blocked;
	struct pending_fault pending[MAX_FAULTS];
	unsigned int pending_count;
	uint64_t requests;
	uint64_t allocations;
	uint64_t random;
	/* For draws whose number depends on timing, so that they leave the run of those alone. */
	_Atomic uint64_t other_random;
	struct sweep_context *sweep; /* where anyverbs sweep reads the counts, or NULL */
	struct timer timer;
};

static inline bool fault_is_active(const struct faults *faults, enum fault_kind kind)
{
	return faults->active[kind].text[0];
}

/* Whether a fault, or the profile, keeps traffic from entering or leaving by that port. */
static inline bool faults_block_port(const struct hca *hca, unsigned int number)
{
	return unlikely(hca->faults) && hca->faults->blocked >> number & 1;
}

static inline bool faults_block_traffic(const struct hca *hca)
{
	return faults_block_port(hca, 0);
}

bool faults_draw_loss(struct faults *faults, enum fault_kind kind);

/* Under any lane: whether a fault of @kind, one of the losses, takes this packet. */
static inline bool faults_lose(const struct hca *hca, enum fault_kind kind)
{
	return unlikely(hca->faults) && faults_draw_loss(hca->faults, kind);
}

void faults_init(struct faults *faults, struct hca *hca,
		 void (*apply)(struct hca *, const struct fault *));
/* Sets those of the environment, and those that are kept. Returns 0 or a negative errno. */
int faults_open(struct faults *faults);
void faults_close(struct faults *faults);
/* Sets all of @text, or none of it and returns false with @complaint. */
bool faults_set(struct faults *faults, const char *text, struct anyverbs_text *complaint);
/* The same for kept_faults_add(). */
bool faults_keep(const char *text, bool all, struct anyverbs_text *complaint);
/*
 * For a context with a GSI QP, which takes no faults from then on. It stands for the kernel, and
 * the connection manager follows the state of the program's own context.
 */
void faults_clear(struct faults *faults);
/* Those that are in force or waiting, with commas between. */
void faults_describe(const struct faults *faults, char *text, size_t size);

/* Returns 0, or -ENOMEM with a reason. */
int faults_count_allocation(struct faults *faults);
/* A request is about to leave for the first time. */
void faults_count_request(struct faults *faults);
/* Whether a fault is to end that request. @statuses has a bit for each that it could end with. */
bool faults_fail_request(struct faults *faults, uint32_t statuses, struct fault *fault);
/* A number below @bound. A seed gives the same ones on every machine. */
uint64_t faults_random(struct faults *faults, uint64_t bound);

#endif
