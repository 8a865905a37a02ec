/* SPDX-License-Identifier: BSD-2-Clause */
/* Exports that no header declares, and that other people's libraries and tools import. */
#include <rdma/ib_user_sa.h>

#include <infiniband/sa.h>

#include "libibverbs/uverbs/uverbs.h"

const char *ibv_get_sysfs_path(void);
int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size);
int ibv_dontfork_range(void *base, size_t size);
int ibv_dofork_range(void *base, size_t size);
void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *to, struct ib_uverbs_ah_attr *from);
void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *to, struct ib_uverbs_qp_attr *from);
void ibv_copy_path_rec_from_kern(struct ibv_sa_path_rec *to, struct ib_user_path_rec *from);
void ibv_copy_path_rec_to_kern(struct ib_user_path_rec *to, struct ibv_sa_path_rec *from);

const char *ibv_get_sysfs_path(void)
{
	return sysfs_root();
}

static int read_file(const char *dir, const char *file, char *buf, size_t size)
{
	int length = size ? sysfs_read(buf, size, "%s/%s", dir, file) : -EOVERFLOW;

	return length < 0 ? fail(-length, "cannot read %s/%s: %s", dir, file, strerror(-length))
			  : length;
}

int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size)
{
	/* It looks for files that need not exist, which is no failure of the program's. */
	if (system_is_calling)
		return system_verbs.ibv_read_sysfs_file(dir, file, buf, size);
	return VERB_MINUS_ONE(__func__, read_file(dir, file, buf, size));
}

int ibv_dontfork_range(void *base, size_t size)
{
	int error;

	if (!system_is_calling)
		return VERB_MINUS_ONE(__func__, anyverbs_dontfork_range(base, size));
	/* The bytes, and any reason, belong to the verb that the program has called. */
	error = anyverbs_dontfork_range(base, size);
	if (error)
		errno = -error;
	return minus_one(error);
}

int ibv_dofork_range(void *base, size_t size)
{
	anyverbs_dofork_range(base, size);
	return 0;
}

void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *to, struct ib_uverbs_ah_attr *from)
{
	COPY_LINK(*to, *from);
	COPY_ROUTE(to->grh, from->grh);
}

void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *to, struct ib_uverbs_qp_attr *from)
{
	/* Callers set qp_state to ask for the rest, and the kernel does not always echo it. */
	enum ibv_qp_state state = to->qp_state;

	COPY_QP_ATTR(*to, *from);
	COPY_CAP(to->cap, *from);
	to->qp_state = state;
	to->en_sqd_async_notify = from->en_sqd_async_notify;
	to->sq_draining = from->sq_draining;
	ibv_copy_ah_attr_from_kern(&to->ah_attr, &from->ah_attr);
	ibv_copy_ah_attr_from_kern(&to->alt_ah_attr, &from->alt_ah_attr);
}

#define COPY_PATH(to, from)                                                          \
	do {                                                                         \
		memcpy(&(to)->dgid, &(from)->dgid, sizeof(union ibv_gid));           \
		memcpy(&(to)->sgid, &(from)->sgid, sizeof(union ibv_gid));           \
		(to)->dlid = (from)->dlid;                                           \
		(to)->slid = (from)->slid;                                           \
		(to)->raw_traffic = (from)->raw_traffic;                             \
		(to)->flow_label = (from)->flow_label;                               \
		(to)->hop_limit = (from)->hop_limit;                                 \
		(to)->traffic_class = (from)->traffic_class;                         \
		(to)->reversible = (from)->reversible;                               \
		(to)->numb_path = (from)->numb_path;                                 \
		(to)->pkey = (from)->pkey;                                           \
		(to)->sl = (from)->sl;                                               \
		(to)->mtu_selector = (from)->mtu_selector;                           \
		(to)->mtu = (from)->mtu;                                             \
		(to)->rate_selector = (from)->rate_selector;                         \
		(to)->rate = (from)->rate;                                           \
		(to)->packet_life_time_selector = (from)->packet_life_time_selector; \
		(to)->packet_life_time = (from)->packet_life_time;                   \
		(to)->preference = (from)->preference;                               \
	} while (0)

void ibv_copy_path_rec_from_kern(struct ibv_sa_path_rec *to, struct ib_user_path_rec *from)
{
	COPY_PATH(to, from);
}

void ibv_copy_path_rec_to_kern(struct ib_user_path_rec *to, struct ibv_sa_path_rec *from)
{
	COPY_PATH(to, from);
}
