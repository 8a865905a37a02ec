// SPDX-License-Identifier: BSD-2-Clause
/*
 * The filter that chooses a socket for each packet, by its destination QP or XRC SRQ. It lies in
 * the table, where each member changes its own operands. The kernel copies it from there under
 * the common socket's lock, so even a member that has been stopped for long attaches the latest.
 */
#include <linux/filter.h>
#include <sys/socket.h>

#include "providers/soft/roce/reuseport_table.h"
#include "util/descriptor.h"

/* Above every QP number and context number. */
#define NOBODY (QP_NUM_MASK + 1)

_Static_assert(sizeof(struct instruction) == sizeof(struct sock_filter), "one layout");

#define INSTRUCTION(...) ((struct instruction)__VA_ARGS__)
#define RETURN INSTRUCTION(BPF_STMT(BPF_RET | BPF_K, 0))

void steering_init(struct reuseport_table *table)
{
	struct steering_program *program = &table->program;
	const struct sock_filter find_qp_num[ARRAY_SIZE(program->find_qp_num)] = {
		/* A probe names its position. */
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, position_probe_magic(table), 0, 2),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 4),
		BPF_STMT(BPF_RET | BPF_A, 0),
		/* As bth_is_xrc_request(), which chooses between the two loads that follow. */
		BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, 24),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, BTH_OPCODE_XRC, 0, 4),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K,
			 BTH_OPCODE_XRC + IBV_OPCODE_RDMA_READ_RESPONSE_FIRST, 0, 1),
		BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, BTH_OPCODE_XRC + IBV_OPCODE_ATOMIC_ACKNOWLEDGE,
			 0, 2),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, BTH_BYTES),
		BPF_STMT(BPF_JMP | BPF_JA, 1),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 4),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, QP_NUM_MASK),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, GSI_QP_NUM, 0, 1),
	};

	memcpy(program->find_qp_num, find_qp_num, sizeof(find_qp_num));
	program->to_gsi = program->to_common = RETURN;
	program->skip_unused_ranges = INSTRUCTION(BPF_STMT(BPF_JMP | BPF_JA, 3 * MAX_QP_RANGES));
	for (int i = 0; i < MAX_QP_RANGES; i++)
		program->ranges[i] =
			(struct steering_range){ BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, NOBODY, 0, 2),
						 BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, 0, 1, 0),
						 BPF_STMT(BPF_RET | BPF_K, 0) };
	program->find_context = INSTRUCTION(BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, QP_INDEX_BITS));
	for (int i = 0; i < MAX_SLOTS; i++) {
		program->contexts[i].number =
			INSTRUCTION(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, NOBODY, 0, 1));
		program->contexts[i].to = RETURN;
	}
}

/* Never 0, since no lane has the common slot. */
static uint32_t range_owner(uint32_t context_number, uint32_t slot)
{
	return context_number * MAX_SLOTS + slot;
}

/* Of that context, and those that lead to @slot. At worst, QPs fall back to their first lane. */
static void remove_ranges(struct reuseport_table *table, uint32_t context_number, uint32_t slot)
{
	for (int i = 0; i < MAX_QP_RANGES; i++) {
		uint32_t owner = table->range_owners[i];

		if (!owner || (owner / MAX_SLOTS != context_number && owner % MAX_SLOTS != slot))
			continue;
		table->program.ranges[i].first.operand = NOBODY;
		atomic_compare_exchange_strong(&table->range_owners[i], &owner, 0);
	}
}

void steering_add_lane(struct reuseport_table *table, uint32_t context_number, uint32_t slot,
		       bool first)
{
	struct steering_context *contexts = table->program.contexts;

	for (int i = 0; i < MAX_SLOTS && first; i++)
		atomic_compare_exchange_strong(&contexts[i].number.operand,
					       &(uint32_t){ context_number }, NOBODY);
	remove_ranges(table, first ? context_number : MAX_CONTEXTS, slot);
	contexts[slot].number.operand = first ? context_number : NOBODY;
}

void steering_set_position(struct reuseport_table *table, uint32_t slot, uint32_t position)
{
	struct steering_program *program = &table->program;

	table->slots[slot].position = position;
	if (slot == COMMON_SLOT) {
		program->to_gsi.operand = position;
		program->to_common.operand = position;
		return;
	}
	program->contexts[slot].to.operand = position;
	for (int i = 0; i < MAX_QP_RANGES; i++)
		if (table->range_owners[i] % MAX_SLOTS == slot)
			program->ranges[i].to.operand = position;
}

struct qp_range {
	uint32_t first;
	uint32_t last;
	uint32_t slot;
};

static uint32_t wanted_ranges(const struct hca *hca, const uint16_t *slots, struct qp_range *ranges)
{
	struct qp_range *range = NULL;
	uint32_t count = 0;

	for (uint32_t index = 0; index < MAX_QPS; index++) {
		const struct qp *qp = hca->qps[index];
		uint32_t slot = qp && qp->lane->index ? slots[qp->lane->index] : 0;

		if (!qp)
			continue;
		if (range && range->slot == slot) {
			range->last = qp->qpc.number;
		} else if (slot && count < MAX_QP_RANGES) {
			range = &ranges[count++];
			*range = (struct qp_range){ qp->qpc.number, qp->qpc.number, slot };
		} else {
			range = NULL;
		}
	}
	return count;
}

static bool set_operand(struct instruction *instruction, uint32_t operand)
{
	return atomic_exchange(&instruction->operand, operand) != operand;
}

bool steering_update(struct reuseport_table *table, const struct hca *hca, const uint16_t *slots)
{
	_Atomic uint32_t *skip = &table->program.skip_unused_ranges.operand;
	struct qp_range wanted[MAX_QP_RANGES], *next = wanted;
	const struct qp_range *end = wanted + wanted_ranges(hca, slots, wanted);
	bool changed = false;

	for (uint32_t i = MAX_QP_RANGES; i--;) {
		struct steering_range *range = &table->program.ranges[i];
		uint32_t owner = table->range_owners[i], skipped = *skip;

		if (owner ? owner / MAX_SLOTS != hca->number : next == end)
			continue;
		if (next == end) {
			changed |= set_operand(&range->first, NOBODY);
			table->range_owners[i] = 0;
			continue;
		}
		if (!atomic_compare_exchange_strong(&table->range_owners[i], &owner,
						    range_owner(hca->number, next->slot)))
			continue;
		while (skipped > 3 * i && !atomic_compare_exchange_weak(skip, &skipped, 3 * i))
			;
		/* In this order, a range that was free never covers another context's QPs. */
		changed |= set_operand(&range->to, table->slots[next->slot].position);
		changed |= set_operand(&range->last, next->last);
		changed |= set_operand(&range->first, next->first);
		next++;
	}
	return changed;
}

bool steering_attach(const struct reuseport *port)
{
	struct sock_fprog program;

	memset(&program, 0, sizeof(program));
	program.len = sizeof(struct steering_program) / sizeof(struct instruction);
	program.filter = (struct sock_filter *)&port->table->program;
	return !setsockopt(fd_checked(port->common.fd), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF,
			   &program, sizeof(program));
}
