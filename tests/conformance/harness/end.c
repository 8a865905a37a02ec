// SPDX-License-Identifier: BSD-2-Clause
/* Opens the two ends, and destroys whatever a test leaves at them. */
#include <netinet/in.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>

#include "runner.h"

struct end ends[MAX_ENDS];

/* Everything that this process has kept, for both ends if it holds both. */
static struct kept {
	enum object_kind kind;
	void *object;
} * kept;
static size_t kept_count;
static pthread_mutex_t kept_lock = PTHREAD_MUTEX_INITIALIZER;

struct ibv_device *find_device(struct ibv_device **list)
{
	for (; list && *list; list++)
		if (!*options.device || !strcmp(ibv_get_device_name(*list), options.device))
			return *list;
	return NULL;
}

struct ibv_context *context_open(void)
{
	struct ibv_device **list = MUST(ibv_get_device_list(NULL));
	struct ibv_device *device = MUST(find_device(list));
	struct ibv_context *context = MUST(ibv_open_device(device));

	ibv_free_device_list(list);
	return context;
}

bool is_iwarp(void)
{
	return near->context->device->transport_type == IBV_TRANSPORT_IWARP;
}

bool is_unsupported(int error)
{
	return error == EOPNOTSUPP;
}

struct ibv_device_attr_ex extended_attributes(void)
{
	struct ibv_device_attr_ex attr;

	OK(ibv_query_device_ex(near->context, NULL, &attr));
	return attr;
}

static int default_gid_index(const struct end *end)
{
	for (int i = 0; i < min(end->port.gid_tbl_len, 8); i++) {
		struct ibv_gid_entry entry;

		if (!ibv_query_gid_ex(end->context, options.port, i, &entry, 0) &&
		    entry.gid_type == IBV_GID_TYPE_ROCE_V2 &&
		    IN6_IS_ADDR_V4MAPPED((struct in6_addr *)&entry.gid))
			return i;
	}
	return 0;
}

static REMOTE(struct end, open_at, struct options, chosen)
{
	if (in_agent)
		options = chosen;
	end->context = end == far && options.far_mode == FAR_SAME ? near->context : context_open();
	end->pd = KEEP(ibv_alloc_pd(end->context));
	OK(ibv_query_device(end->context, &end->device));
	OK(ibv_query_port(end->context, options.port, &end->port));
	end->gid_index = options.gid_index < 0 ? default_gid_index(end) : options.gid_index;
	OK(ibv_query_gid(end->context, options.port, end->gid_index, &end->gid));
	return *end;
}

void end_open(struct end *end)
{
	*end = open_at(end, options);
}

void *keep(enum object_kind kind, void *object)
{
	pthread_mutex_lock(&kept_lock);
	kept = MUST(realloc(kept, (kept_count + 1) * sizeof(*kept)));
	kept[kept_count++] = (struct kept){ kind, object };
	pthread_mutex_unlock(&kept_lock);
	return object;
}

static int destroy_object(enum object_kind kind, void *object)
{
	switch (kind) {
	case OBJECT_CM_ID:
		return rdma_destroy_id(object);
	case OBJECT_CM_CHANNEL:
		rdma_destroy_event_channel(object);
		return 0;
	case OBJECT_MW:
		return ibv_dealloc_mw(object);
	case OBJECT_QP:
		return ibv_destroy_qp(object);
	case OBJECT_AH:
		return ibv_destroy_ah(object);
	case OBJECT_SRQ:
		return ibv_destroy_srq(object);
	case OBJECT_MR:
		return ibv_dereg_mr(object);
	case OBJECT_DM:
		return ibv_free_dm(object);
	case OBJECT_CQ:
		return ibv_destroy_cq(object);
	case OBJECT_CHANNEL:
		return ibv_destroy_comp_channel(object);
	case OBJECT_XRCD:
		return ibv_close_xrcd(object);
	case OBJECT_PARENT_DOMAIN:
	case OBJECT_PD:
		return ibv_dealloc_pd(object);
	case OBJECT_TD:
		return ibv_dealloc_td(object);
	default:
		allocation_free(object);
		return 0;
	}
}

static enum object_kind forget(void *object)
{
	enum object_kind kind;
	size_t i = 0;

	pthread_mutex_lock(&kept_lock);
	while (i < kept_count && kept[i].object != object)
		i++;
	MUST(i < kept_count);
	kind = kept[i].kind;
	memmove(kept + i, kept + i + 1, (--kept_count - i) * sizeof(*kept));
	pthread_mutex_unlock(&kept_lock);
	return kind;
}

/* It is forgotten first, since another thread may be given its address at once. */
REMOTE(int, try_destroy, void *, object)
{
	enum object_kind kind = forget(object);
	int result = destroy_object(kind, object), error = errno;

	if (result)
		keep(kind, object);
	errno = error;
	return result;
}

static REMOTE(struct ibv_pd *, pd_in, struct ibv_context *, context)
{
	return KEEP(ibv_alloc_pd(context));
}

struct ibv_pd *pd_new(struct end *end)
{
	return pd_in(end, end->context);
}

static REMOTE(int, close_at, bool, shares_context)
{
	for (enum object_kind kind = 0; kind < OBJECT_KINDS; kind++)
		for (size_t i = kept_count; i--;)
			if (kept[i].kind == kind)
				OK(destroy_object(kind, kept[i].object));
	free(kept);
	kept = NULL;
	kept_count = 0;
	return shares_context ? 0 : ibv_close_device(end->context);
}

void end_close(struct end *end)
{
	if (end->context)
		OK(close_at(end, end == far && options.far_mode == FAR_SAME));
	agent_finish(end);
}
