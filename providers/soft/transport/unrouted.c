// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>

#include "providers/soft/transport/complete.h"
#include "providers/soft/transport/unrouted.h"

static const uint8_t responses[] = {
	[UNROUTED_LID] = RESPONSE_NO_LID,
	[UNROUTED_GID] = RESPONSE_WRONG_GID,
	[UNROUTED_PORT] = RESPONSE_PORT_DOWN,
};

static int unrouted_open(struct hca *hca, struct link **link)
{
	*link = malloc(sizeof(**link));
	if (!*link)
		return anyverbs_fail(ENOMEM, "no memory for the links");
	**link = (struct link){ &unrouted_link_ops, hca };
	return 0;
}

static void unrouted_close(struct link *link)
{
	free(link);
}

static int unrouted_open_lane(struct link *link, struct lane *lane)
{
	return 0;
}

static bool unrouted_reaches(const struct link *link, const struct path *path)
{
	return path->unrouted;
}

/* Nothing else would tell the sender of datagrams. */
static int unrouted_open_path(struct link *link, const struct path *path)
{
	anyverbs_log(ANYVERBS_LOG_WARN, "%s will lose what is sent to %s: %s", hca_name(link->hca),
		     path_text(link->hca, path).text,
		     retry_cause(responses[path->unrouted], 0).text);
	return 0;
}

static void unrouted_exit(struct link *link, struct lane *lane, bool interrupted)
{
}

static int unrouted_connect(struct qp *qp)
{
	return 0;
}

static void unrouted_forget(struct qp *qp)
{
}

static void unrouted_move(struct qp *qp, struct lane *from)
{
}

static bool unrouted_transmit(struct link *link, struct qp *qp, struct send_wqe *wqe)
{
	struct iov_list iovs;

	if (opcode_in(wqe->opcode, PAYLOAD_OPCODES) &&
	    !requester_resolve(qp, wqe, 0, wqe->length, &iovs)) {
		requester_fail_next(qp, IBV_WC_LOC_PROT_ERR);
	} else if (qp_is_reliable(qp)) {
		requester_take_nak(qp, responses[qp->path.unrouted]);
	} else {
		requester_advance(qp);
		requester_complete(qp);
	}
	return true;
}

const struct link_ops unrouted_link_ops = {
	.open = unrouted_open,
	.close = unrouted_close,
	.open_lane = unrouted_open_lane,
	.reaches = unrouted_reaches,
	.open_path = unrouted_open_path,
	.exit = unrouted_exit,
	.connect = unrouted_connect,
	.disconnect = unrouted_forget,
	.move = unrouted_move,
	.transmit = unrouted_transmit,
	.forget = unrouted_forget,
};
