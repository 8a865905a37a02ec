// SPDX-License-Identifier: BSD-2-Clause
/* Port counters, worked out from what each QP counts anyway, so they cost a message nothing. */
#include <stdlib.h>

#include "providers/soft/abi/counters.h"
#include "providers/soft/control/counters.h"

struct port_counters {
	uint64_t identity;
	uint64_t destroyed_qps[COUNTERS];
	uint64_t published[COUNTERS];
};

int counters_open(struct context *context)
{
	uint64_t guid = be64toh(ibv_get_device_guid(context->hca.base.ibv.device));
	int ports = hca_limits(&context->hca)->phys_port_cnt;

	context->counters = calloc(ports, sizeof(*context->counters));
	if (!context->counters)
		return anyverbs_fail(ENOMEM, "no memory for the port counters");
	for (int i = 0; i < ports; i++)
		context->counters[i].identity = counters_identity(guid, i + 1);
	return 0;
}

static void add_qp(uint64_t *total, const struct qp *qp)
{
	const struct requester *out = &qp->requester;
	const struct responder *in = &qp->responder;
	uint64_t mtu = mtu_bytes(qp->qpc.mtu ?: IBV_MTU_4096);
	/* Within a host, all that leaves the port comes back, often unseen by the responder. */
	bool local = qp->type != IBV_QPT_UD && !qp->path.link;
	uint64_t sent = local ? out->bytes : out->bytes - out->read_bytes + in->read_bytes;
	uint64_t received = local ? sent : in->bytes - in->read_bytes + out->read_bytes;

	total[COUNTER_XMIT_BYTES] += sent;
	total[COUNTER_RCV_BYTES] += received;
	total[COUNTER_XMIT_PACKETS] += max(out->messages, (sent + mtu - 1) / mtu);
	total[COUNTER_RCV_PACKETS] +=
		max(local ? out->messages : in->messages, (received + mtu - 1) / mtu);
}

void counters_keep(const struct qp *qp)
{
	if (qp->path.port_num)
		add_qp(context_of(qp_hca(qp))->counters[qp->path.port_num - 1].destroyed_qps, qp);
}

static void publish_port(struct context *context, int number)
{
	struct port_counters *port = &context->counters[number - 1];
	struct counter_segment *segment;
	uint64_t total[COUNTERS];
	const struct qp *qp;

	memcpy(total, port->destroyed_qps, sizeof(total));
	list_for_each(qp, &context->hca.all_qps, member)
		if (qp->path.port_num == number)
			add_qp(total, qp);
	if (!memcmp(total, port->published, sizeof(total)))
		return;
	segment = counters_attach(port->identity, false);
	if (!segment)
		return;
	for (int i = 0; i < COUNTERS; i++) {
		if (total[i] <= port->published[i])
			continue;
		segment->values[i] += total[i] - port->published[i];
		port->published[i] = total[i];
	}
	shmdt(segment);
}

void counters_publish(struct context *context)
{
	/* What a child has inherited is its parent's to add. */
	if (hca_is_inherited(&context->hca))
		return;
	for (int number = 1; number <= hca_limits(&context->hca)->phys_port_cnt; number++)
		publish_port(context, number);
}
