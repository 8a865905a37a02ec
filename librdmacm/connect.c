/* SPDX-License-Identifier: BSD-2-Clause */
/* Making, refusing and ending connections. */
#include "librdmacm/cm.h"
#include "librdmacm/soft/mad.h"

#define MOST_RETRIES 7

/* @wanted reads at once, where RDMA_MAX_* stands for @usual. Returns -1 above @limit. */
static int settle_reads(uint8_t wanted, uint8_t usual, uint8_t limit, const char *name)
{
	if (wanted == RDMA_MAX_RESP_RES)
		return min(usual, limit);
	if (wanted > limit)
		return cm_fail(EINVAL, "%s is %u, and the device allows %u", name, wanted, limit);
	return wanted;
}

/* Completes the program's parameters, which may be NULL, from the id and its QP. */
static int make_offer(const struct cm_id *id, const struct rdma_conn_param *given,
		      struct rdma_conn_param *offer)
{
	bool answering = id->stage == STAGE_REQUESTED;
	const struct ibv_qp *qp = id->public.qp;
	int served, issued;

	*offer = given ? *given
		       : (struct rdma_conn_param){ .responder_resources = RDMA_MAX_RESP_RES,
						   .initiator_depth = RDMA_MAX_INIT_DEPTH,
						   .retry_count = MOST_RETRIES,
						   .rnr_retry_count = MOST_RETRIES };
	if (!offer->private_data)
		offer->private_data_len = 0;
	if (qp) {
		offer->qp_num = qp->qp_num;
		offer->srq = qp->srq != NULL;
	}
	if (id_is_datagram(id))
		return 0;
	served = settle_reads(offer->responder_resources,
			      answering ? id->responder_resources : UINT8_MAX,
			      id->device->max_responder_resources, "responder_resources");
	issued = settle_reads(offer->initiator_depth, answering ? id->initiator_depth : UINT8_MAX,
			      id->device->max_initiator_depth, "initiator_depth");
	offer->responder_resources = served;
	offer->initiator_depth = issued;
	return served < 0 || issued < 0 ? -1 : 0;
}

/* Words a back end's refusal to send @message with @length bytes of private data. */
static int explain(const struct cm_id *id, int error, enum mad_kind message, size_t length)
{
	size_t room = mad_private_size(message);
	bool request = message == MAD_REQ || message == MAD_SIDR_REQ;

	if (error != -EINVAL)
		return cm_refused(error, request ? "send the request" : "answer the request");
	if (request && rdma_get_local_addr((struct rdma_cm_id *)id)->sa_family != AF_IB)
		room -= MAD_IP_HEADER_SIZE;
	if (length > room)
		return cm_fail(EINVAL,
			       "%zu bytes of private data are too many: this message has "
			       "room for %zu",
			       length, room);
	if (request)
		return cm_fail(EINVAL, "the route is not resolved yet, or the QP is not one that "
				       "can be connected");
	return cm_fail(EINVAL, "no request awaits an answer on this id: it was answered already, "
			       "or the peer has gone");
}

int rdma_connect(struct rdma_cm_id *public, struct rdma_conn_param *conn_param)
{
	struct cm_id *id = to_id(public);
	struct rdma_conn_param offer;
	uint8_t joined[UINT8_MAX];
	size_t length;
	bool synchronous;
	int error;

	if (cm_enter_id(__func__, public))
		return -1;
	if (id->stage != STAGE_ROUTE)
		return cm_id_out_of_turn(id, "a resolved route");
	if (cm_id_need_device(id) || make_offer(id, conn_param, &offer))
		return -1;
	length = id->prefix_length + offer.private_data_len;
	error = length > sizeof(joined) ? -EINVAL : 0;
	if (!error && id->prefix) {
		memcpy(joined, id->prefix, id->prefix_length);
		if (offer.private_data_len)
			memcpy(joined + id->prefix_length, offer.private_data,
			       offer.private_data_len);
		offer.private_data = joined;
		offer.private_data_len = length;
	}
	synchronous = id->synchronous;
	id->stage = STAGE_CONNECTING;
	if (!error)
		error = id->backend->connect(id, &offer);
	if (!error)
		return synchronous ? cm_complete(id) : 0;
	id->stage = STAGE_ROUTE;
	return explain(id, error, id_is_datagram(id) ? MAD_SIDR_REQ : MAD_REQ, length);
}

int rdma_accept(struct rdma_cm_id *public, struct rdma_conn_param *conn_param)
{
	struct cm_id *id = to_id(public);
	struct rdma_conn_param offer;
	bool datagram, wait;
	int error;

	if (cm_enter_id(__func__, public))
		return -1;
	if (id->stage != STAGE_REQUESTED)
		return cm_id_out_of_turn(id, "the new id of a connection request");
	datagram = id_is_datagram(id);
	if (make_offer(id, conn_param, &offer) ||
	    (public->qp && !datagram && cm_qp_connect(id, &offer)))
		return -1;
	/* Nothing answers the reply of a datagram service. */
	wait = id->synchronous && !datagram;
	error = id->backend->accept(id, &offer);
	if (!error)
		return wait ? cm_complete(id) : 0;
	cm_qp_stop(id);
	return explain(id, error, datagram ? MAD_SIDR_REP : MAD_REP, offer.private_data_len);
}

static int reject(struct cm_id *id, uint8_t reason, const void *data, uint8_t length)
{
	int error;

	if (id->stage < STAGE_CONNECTING)
		return cm_id_out_of_turn(id, "a connection that is being made");
	if (!data)
		length = 0;
	error = id->backend->reject(id, reason, data, length);
	return error ? explain(id, error, id_is_datagram(id) ? MAD_SIDR_REP : MAD_REJ, length) : 0;
}

int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	if (cm_enter_id(__func__, id))
		return -1;
	return reject(to_id(id), REJECT_BY_PROGRAM, private_data, private_data_len);
}

int rdma_reject_ece(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	if (cm_enter_id(__func__, id))
		return -1;
	return reject(to_id(id), REJECT_VENDOR_OPTION, private_data, private_data_len);
}

static int need_no_qp(const struct rdma_cm_id *id)
{
	if (!id->qp)
		return 0;
	return cm_fail(EINVAL, "the id has a QP of its own, for which the library does this");
}

int rdma_establish(struct rdma_cm_id *public)
{
	struct cm_id *id = to_id(public);
	int error;

	if (cm_enter_id(__func__, public) || need_no_qp(public))
		return -1;
	if (id->stage != STAGE_CONNECTING)
		return cm_id_out_of_turn(id, "an id that got RDMA_CM_EVENT_CONNECT_RESPONSE");
	error = id->backend->accept(id, NULL);
	if (error == -EINVAL)
		return cm_fail(EINVAL, "no reply awaits confirmation on this id: none has come, it "
				       "was confirmed already, or the peer has gone");
	return error ? cm_refused(error, "confirm the connection") : 0;
}

int rdma_notify(struct rdma_cm_id *public, enum ibv_event_type event)
{
	struct cm_id *id = to_id(public);
	int error;

	if (cm_enter_id(__func__, public))
		return -1;
	if (id->stage < STAGE_CONNECTING)
		return cm_id_out_of_turn(id, "a connection that is being made");
	error = id->backend->notify(id, event);
	if (error == -EISCONN)
		return cm_fail(EISCONN, "the connection is established already");
	if (error == -EINVAL)
		return cm_fail(EINVAL,
			       "%s is not awaited: IBV_EVENT_COMM_EST is, from "
			       "rdma_accept() until the connection is established",
			       anyverbs_name(ANYVERBS_NAMES_EVENT, event));
	return error ? cm_refused(error, "pass the event on") : 0;
}

int rdma_disconnect(struct rdma_cm_id *public)
{
	struct cm_id *id = to_id(public);
	bool wait;
	int error;

	if (cm_enter_id(__func__, public) || cm_qp_stop(id))
		return -1;
	if (id->stage < STAGE_CONNECTING)
		return cm_id_out_of_turn(id, "a connection");
	/* An event that has come already, or never will, is not waited for. */
	wait = id->synchronous && !id->ended && !id_is_datagram(id);
	error = id->backend->disconnect(id);
	if (error)
		return cm_refused(error, "disconnect");
	return wait ? cm_complete(id) : 0;
}

static int check_ece(struct rdma_cm_id *id, const struct ibv_ece *ece)
{
	return ece ? need_no_qp(id) : cm_fail(EINVAL, "ece is NULL");
}

int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	if (cm_enter_id(__func__, id) || check_ece(id, ece))
		return -1;
	if (!ece->vendor_id || ece->comp_mask)
		return cm_fail(EINVAL, "vendor_id must be set, and comp_mask must be 0");
	to_id(id)->local_ece = *ece;
	return 0;
}

int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	if (cm_enter_id(__func__, id) || check_ece(id, ece))
		return -1;
	*ece = to_id(id)->remote_ece;
	return 0;
}
