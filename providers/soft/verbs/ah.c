// SPDX-License-Identifier: BSD-2-Clause
/* Address handles, and the choice of a link for an address. */
#include "providers/soft/verbs/verbs.h"
#include "util/soft_join.h"

static int resolve_path(struct hca *hca, const struct ibv_ah_attr *attr, struct path *path)
{
	int error = hca_check_owner(hca);
	struct link *link;

	if (error)
		return error;
	path_init(hca, attr, path);
	for_each_link(link, hca) {
		if (link->ops->reaches(link, path))
			return link->ops->open_path ? link->ops->open_path(link, path) : 0;
		path->link++;
	}
	return anyverbs_fail(ENETUNREACH, "%s has no link to ah_attr.grh.dgid %s", hca_name(hca),
			     anyverbs_gid_text(&path->dgid).text);
}

int resolve_qp_path(struct hca *hca, const struct ibv_ah_attr *attr, struct path *path)
{
	int error = resolve_path(hca, attr, path);

	if (error)
		return error;
	if (gid_is_multicast(&path->dgid))
		return anyverbs_fail(EINVAL, "ah_attr.grh.dgid is a multicast address, which only "
					     "an IBV_QPT_UD can send to");
	return 0;
}

int listen_to_other_hosts(struct hca *hca)
{
	struct link *link;
	int error = 0;

	for_each_link(link, hca) {
		if (!error && link->ops->listen)
			error = link->ops->listen(link);
	}
	return error;
}

static int address_group(struct hca *hca, const struct path *path, bool joined)
{
	struct link *link;
	int error = 0;

	for_each_link(link, hca) {
		if (!error && link->ops->address_group)
			error = link->ops->address_group(link, path, joined);
	}
	return error;
}

int soft_create_ah(struct ibv_ah *ah, const struct ibv_ah_attr *attr)
{
	struct hca *hca = to_hca(ah->context);
	struct path *path = &((struct ah *)ah)->path;
	int error;

	hca_lock(hca);
	error = resolve_path(hca, attr, path);
	if (!error && gid_is_multicast(&path->dgid))
		error = address_group(hca, path, attr->dlid == SOFT_JOIN_DLID);
	error = error ?: quota_take(hca, QUOTA_AH);
	hca_unlock(hca);
	return error;
}

int soft_destroy_ah(struct ibv_ah *ah)
{
	struct hca *hca = to_hca(ah->context);

	hca_lock(hca);
	quota_put(hca, QUOTA_AH);
	hca_unlock(hca);
	return 0;
}
