// SPDX-License-Identifier: BSD-2-Clause
/* A host with more addresses than a GID table can have. */
#include <arpa/inet.h>
#include <sched.h>

#include "tests/process/work.h"

#define MANY 300

static void run_ip(const char *command, int count)
{
	/* NOLINTNEXTLINE(cert-env33-c) */
	FILE *ip = MUST(popen("ip -batch -", "w"));

	for (int i = 1; i <= count; i++) {
		if (!strcmp(command, "link-local"))
			fprintf(ip, "address add fe80::%x/64 dev one nodad\n", i);
		else if (!strcmp(command, "routable"))
			fprintf(ip, "address add 10.8.%d.%d/32 dev one\n", i / 100, i % 100);
		else
			fprintf(ip, "%s\n", command);
	}
	MUST(!pclose(ip));
}

static union ibv_gid gid_of(const char *text)
{
	union ibv_gid gid;

	MUST(inet_pton(AF_INET6, text, &gid) == 1);
	return gid;
}

static int index_of(const struct end *end, const char *text)
{
	union ibv_gid wanted = gid_of(text), gid;

	for (int i = 0; !ibv_query_gid(end->context, 1, i, &gid); i++)
		if (!memcmp(&gid, &wanted, sizeof(gid)))
			return i;
	return -1;
}

/* With ANYVERBS_NET=off, only an address that is known to be this host's can be reached. */
static bool is_local(struct end *end, const char *text)
{
	struct ibv_ah_attr path = setup_path(end->context, 0);
	struct ibv_ah *ah;

	path.grh.dgid = gid_of(text);
	ah = ibv_create_ah(end->pd, &path);
	return ah && !ibv_destroy_ah(ah);
}

static void send_to_self(struct end *end, const char *text)
{
	struct connection conn = { .end = end, .qp = qp_make(end, IBV_QPT_RC, 1) };
	struct ibv_ah_attr path = setup_path(end->context, 0);

	path.grh.dgid = gid_of(text);
	setup_connect(conn.qp, setup_attr(path, conn.qp->qp_num));
	post_receive(&conn, 0, 8);
	succeed(&conn, IBV_WR_SEND, 0, 8);
	MUST(next_completion(end).status == IBV_WC_SUCCESS);
}

void test_many_addresses(void)
{
	struct end early, late;
	int loopback;

	MUST(!unshare(CLONE_NEWNET) && !setenv("ANYVERBS_NET", " Off ", 1));
	run_ip("link set lo up\nlink add one type veth peer name other\n"
	       "link set one up\nlink set other up",
	       1);
	run_ip("link-local", MANY);
	end_open(&early, 4096, false);
	loopback = index_of(&early, "::ffff:127.0.0.1");
	MUST(loopback >= 0 && index_of(&early, "::1") >= 0);
	run_ip("address add 10.7.0.1/24 dev one", 1);
	AWAIT(index_of(&early, "::ffff:10.7.0.1") >= 0);

	run_ip("routable", MANY);
	AWAIT(is_local(&early, "::ffff:10.8.3.0"));
	MUST(!is_local(&early, "::ffff:10.8.3.1"));
	MUST(index_of(&early, "::ffff:127.0.0.1") == loopback);

	end_open(&late, 4096, false);
	MUST(index_of(&late, "::ffff:127.0.0.1") >= 0 && index_of(&late, "::1") >= 0);
	MUST(index_of(&late, "::ffff:10.8.3.0") < 0);
	send_to_self(&late, "::ffff:10.8.3.0");
	work_with_cm("127.0.0.1");
	work_with_cm("10.8.2.0");
	work_with_cm("10.8.3.0");
	end_close(&early);
	end_close(&late);
}
