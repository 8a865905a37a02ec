/* SPDX-License-Identifier: BSD-2-Clause */
/* With no argument, lists the cases. With one, runs it. */
#include <fcntl.h>
#include <net/ethernet.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <infiniband/anyverbs.h>

#include "tests/deaths/hosts.h"
#include "tests/harness/setup.h"

struct rdma_event_channel *channel;
static int ready_fd;

pid_t start_on(int host, void (*body)(void))
{
	char path[256], byte;
	pid_t child;
	int fds[2];

	snprintf(path, sizeof(path), "%s/host%d", getenv("TMPDIR"), host);
	MUST(!pipe(fds) && (child = fork()) >= 0);
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		MUST(host == 1 || !setns(open(path, O_RDONLY), CLONE_NEWNET));
		ready_fd = fds[1];
		channel = MUST(rdma_create_event_channel());
		body();
		for (;;)
			pause();
	}
	close(fds[1]);
	MUST(read(fds[0], &byte, 1) == 1);
	close(fds[0]);
	return child;
}

void ready(void)
{
	MUST(write(ready_fd, "", 1) == 1);
}

void send_signal(pid_t process, int signal)
{
	MUST(!kill(process, signal) && waitpid(process, NULL, WUNTRACED | WCONTINUED) == process);
}

void shell(const char *command)
{
	char line[1024];

	snprintf(line, sizeof(line), "set -e; far() { nsenter --net=$TMPDIR/host2 \"$@\"; }; %s",
		 command);
	MUST(!system(line)); /* NOLINT(cert-env33-c) */
}

struct rdma_cm_id *listen_at(struct sockaddr *address)
{
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);

	MUST(!rdma_bind_addr(id, address) && !rdma_listen(id, 0));
	return id;
}

void accept_all(void)
{
	struct rdma_cm_event *event;

	ready();
	while (!rdma_get_cm_event(channel, &event)) {
		if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			give_qp(event->id);
			MUST(!rdma_accept(event->id, NULL));
		} else if (event->event == RDMA_CM_EVENT_DISCONNECTED) {
			MUST(!rdma_disconnect(event->id));
		}
		rdma_ack_cm_event(event);
	}
}

void serve(void)
{
	listen_at(at("::", PORT));
	accept_all();
}

void use_verbs_only(void)
{
	setenv("ANYVERBS_NET", "listen", 1);
	MUST(setup_open("soft0"));
	ready();
}

struct rdma_cm_id *request(struct sockaddr *address, enum rdma_port_space space)
{
	struct rdma_cm_id *id = new_id(channel, space);

	MUST(!rdma_resolve_addr(id, NULL, address, WAIT_MS));
	await(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	MUST(!rdma_resolve_route(id, WAIT_MS));
	await(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	give_qp(id);
	MUST(!rdma_connect(id, NULL));
	return id;
}

struct rdma_cm_id *connect_to(struct sockaddr *address)
{
	struct rdma_cm_id *id = request(address, RDMA_PS_TCP);

	MUST(await(channel, RDMA_CM_EVENT_ESTABLISHED) == id);
	return id;
}

void await_failure(enum rdma_cm_event_type type, int status, const char *reason)
{
	struct rdma_cm_event *event = next_event(channel);

	MUST(event->event == type && event->status == status);
	MUST(strstr(anyverbs_last_error(), reason));
	rdma_ack_cm_event(event);
}

int open_tap(void)
{
	int tap = socket(AF_PACKET, SOCK_DGRAM, htons(ETHERTYPE_IP));

	MUST(tap >= 0);
	return tap;
}

bool tap_next(int tap, int quiet_ms, uint8_t mad[MAD_SIZE])
{
	enum {
		HEADERS = 20 + 8 + 12 + 8 /* IP, UDP, BTH and DETH */
	};
	uint8_t packet[HEADERS + MAD_SIZE + 4];

	while (is_readable(tap, quiet_ms)) {
		if (recv(tap, packet, sizeof(packet), MSG_TRUNC) == sizeof(packet) &&
		    packet[9] == IPPROTO_UDP)
			return memcpy(mad, packet + HEADERS, MAD_SIZE);
	}
	return false;
}

int main(int argc, char **argv)
{
	const struct test_case *tables[] = { death_cases, listener_cases };

	for (int i = 0; i < 2; i++) {
		for (const struct test_case *test = tables[i]; test->name; test++) {
			if (argc == 1) {
				puts(test->name);
			} else if (!strcmp(argv[1], test->name)) {
				channel = MUST(rdma_create_event_channel());
				test->run();
				/* Its ids are left for the peers to find dead. */
				_exit(0);
			}
		}
	}
	return argc > 1;
}
