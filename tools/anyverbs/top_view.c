// SPDX-License-Identifier: BSD-2-Clause
/* What anyverbs top shows, as lines of a table or as JSON. */
#include <stdio.h>
#include <string.h>

#include "tools/common.h"
#include "tools/json.h"

#include "top.h"

#define ROW "%8s %-4s %-5s %6s %6s %6s %6s %9s %9s %5s %5s %5s  %s"

struct cell {
	char text[24];
};

void view_refresh(struct view *view)
{
	snapshot_free(&view->before);
	view->before = view->now;
	view->now = snapshot_take(view->only, NULL);
}

static const struct context *earlier(const struct view *view, const struct context *context)
{
	for (size_t i = 0; i < view->before.count; i++) {
		const struct context *old = &view->before.contexts[i];

		if (old->number == context->number && old->pid == context->pid &&
		    old->host == context->host && !old->trouble)
			return old;
	}
	return NULL;
}

/* A counter that has fallen belongs to a new object with an old number. */
static uint64_t per_second(const struct view *view, uint64_t now, uint64_t before)
{
	double growth = (double)(now >= before ? now - before : now);

	return (uint64_t)(growth / (view->now.seconds - view->before.seconds));
}

/* @before is NULL for what is new since the last snapshot. */
static struct traffic rates_of(const struct view *view, const struct traffic *now,
			       const struct traffic *before)
{
	static const struct traffic none;

	before = before ?: &none;
	return (struct traffic){
		per_second(view, now->sent_messages, before->sent_messages),
		per_second(view, now->sent_bytes, before->sent_bytes),
		per_second(view, now->received_messages, before->received_messages),
		per_second(view, now->received_bytes, before->received_bytes),
		per_second(view, now->rnr_waits, before->rnr_waits),
		per_second(view, now->retries, before->retries),
	};
}

static struct traffic qp_rates(const struct view *view, const struct context *old_context,
			       const struct qp_summary *qp)
{
	const struct qp_summary *old = context_find_qp(old_context, qp->number);

	return rates_of(view, &qp->traffic, old ? &old->traffic : NULL);
}

/* At most five characters, in powers of 1000. */
static struct cell amount(uint64_t value)
{
	const char *prefix = "kMGTPE";
	double scaled = (double)value / 1000;
	struct cell cell;

	for (; scaled >= 999.5; prefix++)
		scaled /= 1000;
	if (value < 10000)
		snprintf(cell.text, sizeof(cell.text), "%u", (unsigned int)value);
	else
		snprintf(cell.text, sizeof(cell.text), "%.*f%c", scaled < 99.95, scaled, *prefix);
	return cell;
}

static struct cell fraction(struct occupancy queue)
{
	struct cell cell;

	snprintf(cell.text, sizeof(cell.text), "%.6s/%.6s", amount(queue.used).text,
		 amount(queue.size).text);
	return cell;
}

/* "RTS" for IBV_QPS_RTS. */
static const char *short_name(enum anyverbs_names set, uint32_t value)
{
	const char *name = anyverbs_name(set, value);

	return strncmp(name, "IBV_", 4) ? name : strchr(name + 4, '_') + 1;
}

static void table_qp(const struct qp_summary *qp, const struct traffic *traffic,
		     void (*show)(enum style, const char *))
{
	char line[1024], number[16], peer[96] = "-";

	snprintf(number, sizeof(number), "%u", qp->number);
	if (qp->peer_number)
		snprintf(peer, sizeof(peer), "%u at %.64s", qp->peer_number,
			 anyverbs_gid_text(&qp->peer_gid).text);
	snprintf(line, sizeof(line), ROW, number, short_name(ANYVERBS_NAMES_QP_TYPE, qp->type),
		 short_name(ANYVERBS_NAMES_QP_STATE, qp->state),
		 amount(traffic->sent_messages).text, amount(traffic->sent_bytes).text,
		 amount(traffic->received_messages).text, amount(traffic->received_bytes).text,
		 fraction(qp->send_queue).text, fraction(qp->recv_queue).text,
		 amount(max(qp->send_cq.used, qp->recv_cq.used)).text,
		 amount(qp->traffic.rnr_waits).text, amount(qp->traffic.retries).text, peer);
	show(STYLE_PLAIN, line);
	if (!qp->last_error[0])
		return;
	snprintf(line, sizeof(line), "%9s%s", "", plain_text(qp->last_error).text);
	show(STYLE_TROUBLE, line);
}

static struct cell host_name(const struct context *context)
{
	struct cell cell = { "" };

	if (context->host)
		snprintf(cell.text, sizeof(cell.text), HOST_NAME, context->host);
	return cell;
}

static void table_context(const struct context *context, void (*show)(enum style, const char *))
{
	const struct context_summary *summary = &context->summary;
	bool named = summary->device[0] && strcmp(summary->device, "soft0") != 0;
	char line[1024];
	int length =
		snprintf(line, sizeof(line), "%d %.256s%s%s, context %u%s%.256s: ", context->pid,
			 plain_text(summary->program).text, context->host ? " on " : "",
			 host_name(context).text, context->number, named ? " of " : "",
			 named ? plain_text(summary->device).text : "");

	if (context->trouble)
		snprintf(line + length, sizeof(line) - length, "%s", context->trouble);
	else
		snprintf(line + length, sizeof(line) - length,
			 "port %s, %zu QP, %u CQ, %u MR; sent %sB, received %sB",
			 summary->port_state == IBV_PORT_ACTIVE ? "up" : "down", context->qp_count,
			 summary->cqs, summary->keys, amount(summary->traffic.sent_bytes).text,
			 amount(summary->traffic.received_bytes).text);
	show(context->trouble ? STYLE_TROUBLE : STYLE_PROCESS, line);
	if (!summary->faults[0])
		return;
	snprintf(line, sizeof(line), "%9sfaults: %s", "", plain_text(summary->faults).text);
	show(STYLE_TROUBLE, line);
}

void view_table(const struct view *view, bool rates, void (*show)(enum style, const char *line))
{
	char line[256];

	rates &= view->before.contexts != NULL;
	snprintf(line, sizeof(line), ROW, "QP", "TYPE", "STATE", rates ? "TX/s" : "TX",
		 rates ? "TXB/s" : "TXB", rates ? "RX/s" : "RX", rates ? "RXB/s" : "RXB", "SENDQ",
		 "RECVQ", "CQ", "RNR", "RETRY", "PEER");
	show(STYLE_HEADING, line);
	if (!view->now.count) {
		snprintf(line, sizeof(line), "No process of yours has soft0 open %s.",
			 snapshot_scope());
		show(STYLE_PLAIN, line);
	}
	for (size_t i = 0; i < view->now.count; i++) {
		const struct context *context = &view->now.contexts[i];
		const struct context *old = rates ? earlier(view, context) : NULL;

		table_context(context, show);
		for (size_t j = 0; j < context->qp_count; j++) {
			const struct qp_summary *qp = &context->qps[j];
			struct traffic traffic = rates ? qp_rates(view, old, qp) : qp->traffic;

			table_qp(qp, &traffic, show);
		}
	}
}

static void json_traffic(const char *key, struct traffic traffic)
{
	json_open_object(key);
	json_number("sent_messages", traffic.sent_messages);
	json_number("sent_bytes", traffic.sent_bytes);
	json_number("received_messages", traffic.received_messages);
	json_number("received_bytes", traffic.received_bytes);
	json_number("rnr_waits", traffic.rnr_waits);
	json_number("retries", traffic.retries);
	json_close();
}

static void json_occupancy(const char *key, struct occupancy queue)
{
	json_open_object(key);
	json_number("used", queue.used);
	json_number("size", queue.size);
	json_close();
}

static void json_qp(const struct view *view, const struct context *old, const struct qp_summary *qp)
{
	json_open_object(NULL);
	json_number("qp_num", qp->number);
	json_string("type", short_name(ANYVERBS_NAMES_QP_TYPE, qp->type));
	json_string("state", short_name(ANYVERBS_NAMES_QP_STATE, qp->state));
	if (qp->peer_number) {
		json_open_object("peer");
		json_number("qp_num", qp->peer_number);
		json_string("address", anyverbs_gid_text(&qp->peer_gid).text);
		json_close();
	}
	json_traffic("totals", qp->traffic);
	if (view->before.contexts)
		json_traffic("per_second", qp_rates(view, old, qp));
	json_occupancy("send_queue", qp->send_queue);
	json_occupancy("recv_queue", qp->recv_queue);
	json_occupancy("send_cq", qp->send_cq);
	json_occupancy("recv_cq", qp->recv_cq);
	json_string("last_error", qp->last_error);
	json_close();
}

static void json_context(const struct view *view, const struct context *context)
{
	const struct context *old = earlier(view, context);
	const struct context_summary *summary = &context->summary;

	if (context->host)
		json_string("host", host_name(context).text);
	json_number("pid", context->pid);
	json_string("program", summary->program);
	json_number("context", context->number);
	json_string("device", summary->device);
	json_string("trouble", context->trouble ?: "");
	json_string("port", short_name(ANYVERBS_NAMES_PORT_STATE, summary->port_state));
	json_string("faults", summary->faults);
	json_number("cqs", summary->cqs);
	json_number("mrs", summary->keys);
	json_traffic("totals", summary->traffic);
	if (view->before.contexts)
		json_traffic("per_second",
			     rates_of(view, &summary->traffic, old ? &old->summary.traffic : NULL));
	json_open_list("qps");
	for (size_t i = 0; i < context->qp_count; i++)
		json_qp(view, old, &context->qps[i]);
	json_close();
}

void view_json(const struct view *view)
{
	json_open_object(NULL);
	json_open_list("contexts");
	for (size_t i = 0; i < view->now.count; i++) {
		json_open_object(NULL);
		json_context(view, &view->now.contexts[i]);
		json_close();
	}
	json_close();
	json_close();
}
