/* SPDX-License-Identifier: BSD-2-Clause */
/* Making, refusing and ending connections. */
#include "librdmacm/cm.h"
#include "librdmacm/mad.h"

#define MAX_RETRIES 7

/* @wanted reads at once, where RDMA_MAX_* stands for @usual. Returns the number. */
static int choose_rd_atomic(uint8_t wanted, uint8_t usual, uint8_t limit, const char *name)
{
	if (wanted == RDMA_MAX_RESP_RES)
		return min(usual, limit);
	if (wanted > limit)
		return cm_fail(EINVAL, "%s is %u, and the device allows %u", name, wanted, limit);
	return wanted;
}

/* Completes the program's parameters, which may be NULL, from the id and its QP. */
static int complete_param(const struct cm_id *id, const struct rdma_conn_param *given,
			  struct rdma_conn_param *param)
{
	bool passive = id->state == ID_REQ_RECEIVED;
	const struct ibv_qp *qp = id->public.qp;
	int responder_resources, initiator_depth;

	*param = given ? *given
		       : (struct rdma_conn_param){ .responder_resources = RDMA_MAX_RESP_RES,
						   .initiator_depth = RDMA_MAX_INIT_DEPTH,
						   .retry_count = MAX_RETRIES,
						   .rnr_retry_count = MAX_RETRIES };
	if (!param->private_data)
		param->private_data_len = 0;
	if (qp) {
		param->qp_num = qp->qp_num;
		param->srq = qp->srq != NULL;
	}
	if (id_is_datagram(id))
		return 0;
	responder_resources = choose_rd_atomic(
		param->responder_resources, passive ? id->responder_resources : UINT8_MAX,
		id->device->max_responder_resources, "responder_resources");
	initiator_depth =
		choose_rd_atomic(param->initiator_depth, passive ? id->initiator_depth : UINT8_MAX,
				 id->device->max_initiator_depth, "initiator_depth");
	param->responder_resources = responder_resources;
	param->initiator_depth = initiator_depth;
	return responder_resources < 0 ? responder_resources : min(initiator_depth, 0);
}

/* Says why a back end would not send @message with @length bytes of private data. */
static int explain_send(const struct cm_id *id, int error, enum mad_kind message, size_t length)
{
	size_t room = mad_private_size(message);
	bool request = message == MAD_REQ || message == MAD_SIDR_REQ;

	if (error != -EINVAL)
		return cm_fail_action(error, request ? "send the request" : "answer the request");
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

static int cm_connect(struct cm_id *id, struct rdma_conn_param *conn_param)
{
	struct rdma_conn_param param;
	uint8_t joined[UINT8_MAX];
	size_t length;
	bool synchronous;
	int error;

	if (id->state != ID_ROUTE_QUERY)
		return cm_id_wrong_state(id, "a resolved route");
	error = cm_id_need_device(id) ?: complete_param(id, conn_param, &param);
	if (error)
		return error;
	length = id->connect_data_length + param.private_data_len;
	error = length > sizeof(joined) ? -EINVAL : 0;
	if (!error && id->connect_data) {
		memcpy(joined, id->connect_data, id->connect_data_length);
		if (param.private_data_len)
			memcpy(joined + id->connect_data_length, param.private_data,
			       param.private_data_len);
		param.private_data = joined;
		param.private_data_len = length;
	}
	synchronous = id->synchronous;
	id->state = ID_CONNECTING;
	if (!error)
		error = id->backend->connect(id, &param);
	if (!error)
		return synchronous ? cm_complete(id) : 0;
	id->state = ID_ROUTE_QUERY;
	return explain_send(id, error, id_is_datagram(id) ? MAD_SIDR_REQ : MAD_REQ, length);
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	return cm_result(cm_enter_id(__func__, id) ?: cm_connect(to_id(id), conn_param));
}

static int cm_accept(struct cm_id *id, struct rdma_conn_param *conn_param)
{
	struct rdma_conn_param param;
	bool datagram, wait;
	int error;

	if (id->state != ID_REQ_RECEIVED)
		return cm_id_wrong_state(id, "the new id of a connection request");
	datagram = id_is_datagram(id);
	error = complete_param(id, conn_param, &param);
	if (!error && id->public.qp && !datagram)
		error = cm_qp_connect(id, &param);
	if (error)
		return error;
	/* Nothing answers a SIDR_REP. */
	wait = id->synchronous && !datagram;
	error = id->backend->accept(id, &param);
	if (!error)
		return wait ? cm_complete(id) : 0;
	cm_qp_stop(id);
	return explain_send(id, error, datagram ? MAD_SIDR_REP : MAD_REP, param.private_data_len);
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	return cm_result(cm_enter_id(__func__, id) ?: cm_accept(to_id(id), conn_param));
}

static int cm_reject(struct cm_id *id, uint8_t reason, const void *data, uint8_t length)
{
	int error;

	if (id->state < ID_CONNECTING)
		return cm_id_wrong_state(id, "a connection that is being made");
	if (!data)
		length = 0;
	error = id->backend->reject(id, reason, data, length);
	return error ? explain_send(id, error, id_is_datagram(id) ? MAD_SIDR_REP : MAD_REJ, length)
		     : 0;
}

int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	int error = cm_enter_id(__func__, id);

	return cm_result(error
				 ?: cm_reject(to_id(id), REJ_CONSUMER_DEFINED, private_data,
					      private_data_len));
}

int rdma_reject_ece(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	int error = cm_enter_id(__func__, id);

	return cm_result(error
				 ?: cm_reject(to_id(id), REJ_VENDOR_OPTION_NOT_SUPPORTED,
					      private_data, private_data_len));
}

static int need_no_qp(const struct rdma_cm_id *id)
{
	if (!id->qp)
		return 0;
	return cm_fail(EINVAL, "the id has a QP of its own, for which the library does this");
}

static int cm_establish(struct cm_id *id)
{
	int error = need_no_qp(&id->public);

	if (error)
		return error;
	if (id->state != ID_CONNECTING)
		return cm_id_wrong_state(id, "an id that got RDMA_CM_EVENT_CONNECT_RESPONSE");
	error = id->backend->accept(id, NULL);
	if (error == -EINVAL)
		return cm_fail(EINVAL, "no reply awaits confirmation on this id: none has come, it "
				       "was confirmed already, or the peer has gone");
	return error ? cm_fail_action(error, "confirm the connection") : 0;
}

int rdma_establish(struct rdma_cm_id *id)
{
	return cm_result(cm_enter_id(__func__, id) ?: cm_establish(to_id(id)));
}

static int cm_notify(struct cm_id *id, enum ibv_event_type event)
{
	int error;

	if (id->state < ID_CONNECTING)
		return cm_id_wrong_state(id, "a connection that is being made");
	error = id->backend->notify(id, event);
	if (error == -EISCONN)
		return cm_fail(EISCONN, "the connection is established already");
	if (error == -EINVAL)
		return cm_fail(EINVAL,
			       "%s is not awaited: IBV_EVENT_COMM_EST is, from "
			       "rdma_accept() until the connection is established",
			       anyverbs_name(ANYVERBS_NAMES_EVENT, event));
	return error ? cm_fail_action(error, "pass the event on") : 0;
}

int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event)
{
	return cm_result(cm_enter_id(__func__, id) ?: cm_notify(to_id(id), event));
}

static int cm_disconnect(struct cm_id *id)
{
	bool wait;
	int error = cm_qp_stop(id);

	if (error)
		return error;
	if (id->state < ID_CONNECTING)
		return cm_id_wrong_state(id, "a connection");
	/* An event that has come already, or never will, is not waited for. */
	wait = id->synchronous && !id->ended && !id_is_datagram(id);
	error = id->backend->disconnect(id);
	if (error)
		return cm_fail_action(error, "disconnect");
	return wait ? cm_complete(id) : 0;
}

int rdma_disconnect(struct rdma_cm_id *id)
{
	return cm_result(cm_enter_id(__func__, id) ?: cm_disconnect(to_id(id)));
}

static int check_ece(struct rdma_cm_id *id, const struct ibv_ece *ece)
{
	return ece ? need_no_qp(id) : cm_fail(EINVAL, "ece is NULL");
}

int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	int error = cm_enter_id(__func__, id) ?: check_ece(id, ece);

	if (!error && (!ece->vendor_id || ece->comp_mask))
		error = cm_fail(EINVAL, "vendor_id must be set, and comp_mask must be 0");
	if (!error)
		to_id(id)->local_ece = *ece;
	return cm_result(error);
}

int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	int error = cm_enter_id(__func__, id) ?: check_ece(id, ece);

	if (!error)
		*ece = to_id(id)->remote_ece;
	return cm_result(error);
}
