// SPDX-License-Identifier: BSD-2-Clause
/* Takes the place of this folder in a build without libdeflate. */
#include <stdlib.h>

#include "providers/soft/wire/link.h"

#define CAUSE "this anyverbs was built without libdeflate, which RoCE's checksum needs"

int wire_open(struct node *node)
{
	const char *file = secure_getenv("ANYVERBS_CAPTURE");

	return file && *file ? anyverbs_fail(EOPNOTSUPP, "ANYVERBS_CAPTURE is set, but " CAUSE) : 0;
}

int wire_route(struct node *node, const struct path *path, const struct link_ops **link)
{
	return anyverbs_fail(ENETUNREACH,
			     "ah_attr.grh.dgid %s is no address of this host, and " CAUSE,
			     anyverbs_gid_text(&path->gid).text);
}

int wire_prepare_manager(struct node *node)
{
	return anyverbs_fail(ENETUNREACH, "soft0 reaches no other host: " CAUSE);
}

/* No node is ever busy on the wire, or has a capture file. */
void wire_poll(struct node *node)
{
}

void wire_progress(struct node *node)
{
}

void capture_local(struct qp *qp, const struct packet *packet, uint32_t source, const void *payload,
		   uint32_t answer)
{
}
