/* SPDX-License-Identifier: BSD-2-Clause */
/* Why a queue pair completed a request in error. */
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "libibverbs/qp.h"

static __thread struct anyverbs_text answer;

static int compare_numbers(const void *a, const void *b)
{
	uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;

	return (left > right) - (left < right);
}

static struct ibv_qp *find_qp(struct ibv_context *context, uint32_t number)
{
	uint32_t **key = tfind(&number, &to_context(context)->qps_by_number, compare_numbers);

	return key ? (void *)(&container_of(*key, struct hidden_qp, number)->object + 1) : NULL;
}

/* Without memory, the QP's failed completions only go unexplained. */
void qp_number_add(struct ibv_qp *qp)
{
	uint32_t *number = &to_hidden_qp(qp)->number, **key;

	*number = qp->qp_num;
	key = tsearch(number, &to_context(qp->context)->qps_by_number, compare_numbers);
	/* The number's last owner may still be in its destroy. */
	if (key)
		*key = number;
}

void qp_number_remove(struct ibv_qp *qp)
{
	uint32_t *number = &to_hidden_qp(qp)->number;

	if (find_qp(qp->context, *number) == qp)
		tdelete(number, &to_context(qp->context)->qps_by_number, compare_numbers);
}

const char *anyverbs_qp_last_error(struct ibv_qp *qp)
{
	/* The system's providers give their completions straight to the program. */
	if (!qp || (qp->context && device_is_system(qp->context->device)))
		return "";
	pthread_mutex_lock(&state_lock);
	snprintf(answer.text, sizeof(answer.text), "%s", to_hidden_qp(qp)->error ?: "");
	pthread_mutex_unlock(&state_lock);
	return answer.text;
}

/* Under state_lock. A flush follows from an earlier error, which says more. */
static bool is_news(const struct ibv_qp *qp, enum ibv_wc_status status)
{
	return status != IBV_WC_WR_FLUSH_ERR || !to_hidden_qp(qp)->error;
}

static void begin(struct anyverbs_text *text, const struct ibv_qp *qp, enum ibv_wc_status status)
{
	snprintf(text->text, sizeof(text->text), "QP %u: %s: ", qp->qp_num,
		 anyverbs_name(ANYVERBS_NAMES_WC_STATUS, status));
}

/* Under state_lock. Without memory the reason is still logged. */
static void record(struct ibv_qp *qp, const struct anyverbs_text *text)
{
	free(to_hidden_qp(qp)->error);
	to_hidden_qp(qp)->error = strdup(text->text);
}

void anyverbs_qp_error(struct ibv_qp *qp, enum ibv_wc_status status, const char *format, ...)
{
	struct anyverbs_text text;
	va_list arguments;
	bool news;

	pthread_mutex_lock(&state_lock);
	news = is_news(qp, status);
	if (news) {
		begin(&text, qp, status);
		va_start(arguments, format);
		text_appendv(&text, format, arguments);
		va_end(arguments);
		record(qp, &text);
	}
	pthread_mutex_unlock(&state_lock);
	if (news)
		anyverbs_log(ANYVERBS_LOG_WARN, "%s", text.text);
}

static struct anyverbs_text peer_of(const struct ibv_qp_attr *attr)
{
	struct anyverbs_text text = { "" };

	if (attr->ah_attr.is_global)
		text_append(&text, "QP %u at %s", attr->dest_qp_num,
			    anyverbs_gid_text(&attr->ah_attr.grh.dgid).text);
	else if (attr->ah_attr.dlid)
		text_append(&text, "QP %u at LID %u", attr->dest_qp_num, attr->ah_attr.dlid);
	else
		text_append(&text, "the peer");
	return text;
}

/* What a status means. Where it has several causes, a device does not tell which. */
static void explain(struct anyverbs_text *text, const struct ibv_qp_attr *attr,
		    enum ibv_wc_status status)
{
	const char *mtu = anyverbs_name(ANYVERBS_NAMES_MTU, attr->path_mtu);
	struct anyverbs_text peer = peer_of(attr);

	switch (status) {
	case IBV_WC_WR_FLUSH_ERR:
		text_append(text, "the request was not run, because the QP is in IBV_QPS_ERR");
		break;
	case IBV_WC_RETRY_EXC_ERR:
		text_append(text,
			    "%s did not answer in %u attempts (retry_cnt %u, timeout %u); the "
			    "device does not say whether it is gone, not yet in IBV_QPS_RTR, "
			    "unreachable, or expects another rq_psn or path_mtu (%s here)",
			    peer.text, attr->retry_cnt + 1, attr->retry_cnt, attr->timeout, mtu);
		break;
	case IBV_WC_RNR_RETRY_EXC_ERR:
		text_append(
			text,
			"%s had no receive posted in %u attempts (rnr_retry %u; 7 tries for ever)",
			peer.text, attr->rnr_retry + 1, attr->rnr_retry);
		break;
	case IBV_WC_REM_ACCESS_ERR:
		text_append(text,
			    "%s refused the access, and does not say whether for the rkey, its PD, "
			    "the range, the region's access flags or its qp_access_flags",
			    peer.text);
		break;
	case IBV_WC_REM_INV_REQ_ERR:
		text_append(text,
			    "%s found the request invalid, and does not say whether for a receive "
			    "that is too short, its qp_access_flags, its max_dest_rd_atomic, or a "
			    "path_mtu other than %s",
			    peer.text, mtu);
		break;
	case IBV_WC_REM_OP_ERR:
		text_append(text,
			    "%s failed on its own side; its completion or event has the cause",
			    peer.text);
		break;
	case IBV_WC_LOC_LEN_ERR:
		text_append(text, "the message is longer than the receive's sg_list, or than the "
				  "port allows");
		break;
	case IBV_WC_LOC_PROT_ERR:
		text_append(text,
			    "an entry of sg_list was refused; the device does not say whether for "
			    "its lkey, its PD, the range or a lack of IBV_ACCESS_LOCAL_WRITE");
		break;
	case IBV_WC_LOC_ACCESS_ERR:
		text_append(text, "a write with immediate from %s was refused here", peer.text);
		break;
	case IBV_WC_LOC_QP_OP_ERR:
		text_append(text,
			    "the device cannot run this request on this QP, and does not say why");
		break;
	case IBV_WC_MW_BIND_ERR:
		text_append(text,
			    "the device refused the bind or invalidation, and does not say whether "
			    "for the key, the range, the PD or a lack of IBV_ACCESS_MW_BIND");
		break;
	default:
		text_append(text, "%s; the cause is not known", ibv_wc_status_str(status));
	}
}

void anyverbs_explain_completion(struct ibv_context *context, uint32_t qp_num,
				 enum ibv_wc_status status, uint32_t vendor_err)
{
	struct anyverbs_text text;
	struct ibv_qp *qp;
	bool news;

	pthread_mutex_lock(&state_lock);
	qp = find_qp(context, qp_num);
	news = qp && is_news(qp, status);
	if (news) {
		begin(&text, qp, status);
		explain(&text, &to_hidden_qp(qp)->attr, status);
		if (vendor_err)
			text_append(&text, " (vendor_err %#x)", vendor_err);
		record(qp, &text);
	}
	pthread_mutex_unlock(&state_lock);
	if (news)
		anyverbs_log(ANYVERBS_LOG_WARN, "%s", text.text);
}
