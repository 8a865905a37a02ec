// SPDX-License-Identifier: BSD-2-Clause
/* Regions in shared files: those that shrink or fill up, that are locked, and that are many. */
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "tests/peers/peers.h"

#define REGIONS 1000

static void serve_file(int socket, void *fd)
{
	struct connection conn;
	struct end end;

	end_open_at(&end, map_file(*(int *)fd, MEMORY), MEMORY);
	conn = connect_over(&end, socket, 4);
	post_receive(&conn, 0, MEMORY);
	socket_barrier(socket);
}

/* Both processes live, whichever of them would touch the page that has gone. */
static void expect_errors_after(int (*open_file)(void), void (*spoil)(int fd))
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
					       IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND };

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		int fd = open_file();
		struct child child = child_start(serve_file, &fd);
		struct connection conn;
		struct end end;

		kernel_copies = 0;
		end_open(&end, MEMORY, false);
		conn = connect_over(&end, child.socket, 4);
		write_until(&conn, has_copied_by_kernel);
		spoil(fd);
		post_work(&conn, opcodes[i], 0, 8);
		MUST(next_completion(&end).status ==
		     (opcodes[i] == IBV_WR_SEND ? IBV_WC_REM_OP_ERR : IBV_WC_REM_ACCESS_ERR));
		socket_barrier(child.socket);
		child_finish(child);
		end_close(&end);
		close(fd);
	}
}

static int open_unsealed(void)
{
	int fd = memfd_create("unsealed", MFD_CLOEXEC);

	MUST(!ftruncate(fd, MEMORY));
	return fd;
}

static void truncate_file(int fd)
{
	MUST(!ftruncate(fd, 0));
}

static void truncated_file_is_an_error(void **state)
{
	expect_errors_after(open_unsealed, truncate_file);
}

static int open_on_small_disk(void)
{
	int fd;

	MUST(!mount("small", "/var/tmp", "tmpfs", 0, "size=256k"));
	fd = open("/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	MUST(!ftruncate(fd, MEMORY));
	return fd;
}

static void make_hole_and_fill_disk(int fd)
{
	off_t end = MEMORY;

	MUST(!fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, MEMORY));
	while (!fallocate(fd, 0, end, 4096))
		end += 4096;
	MUST(errno == ENOSPC);
}

static void fill_disks(int socket, void *argument)
{
	MUST(!unshare(CLONE_NEWNS));
	expect_errors_after(open_on_small_disk, make_hole_and_fill_disk);
}

static void full_disk_is_an_error(void **state)
{
	in_child(fill_disks, NULL);
}

static void own_truncated_file_is_an_error(void **state)
{
	int served = sealed_memfd(MEMORY), fd = open_unsealed();
	struct child child = child_start(serve_file, &served);
	struct connection conn;
	struct end end;

	end_open_at(&end, map_file(fd, MEMORY), MEMORY);
	conn = connect_over(&end, child.socket, 4);
	succeed(&conn, IBV_WR_SEND, 0, 8);
	truncate_file(fd);
	post_work(&conn, IBV_WR_SEND, 0, 8);
	assert_int_equal(next_completion(&end).status, IBV_WC_LOC_PROT_ERR);
	child_kill(child);
	end_close(&end);
	close(fd);
	close(served);
}

static bool is_locked(int fd)
{
	struct flock lock = { .l_type = F_WRLCK };

	MUST(!fcntl(fd, F_OFD_GETLK, &lock));
	return lock.l_type != F_UNLCK;
}

static void lock_file(int fd)
{
	MUST(!fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK }) && is_locked(fd));
}

static int count_descriptors_of(int file)
{
	struct stat wanted, status;
	int count = 0;

	MUST(!fstat(file, &wanted));
	for (int fd = 0; fd < 256; fd++)
		count += !fstat(fd, &status) && status.st_dev == wanted.st_dev &&
			 status.st_ino == wanted.st_ino;
	return count;
}

static void write_to_locked_file(int fd, bool (*is_direct)(void))
{
	struct child child = child_start(serve_file, &fd);
	struct connection conn;
	struct end end;

	lock_file(fd);
	kernel_copies = 0;
	end_open(&end, MEMORY, false);
	conn = connect_over(&end, child.socket, 4);
	write_until(&conn, is_direct);
	MUST(is_locked(fd));
	child_kill(child);
	end_close(&end);
	MUST(is_locked(fd));
}

static void locks_on_a_peers_file_are_kept(void **state)
{
	int fd = open_unsealed();

	write_to_locked_file(fd, has_copied_by_kernel);
	close(fd);
	/* Again and again, so that a descriptor kept each time would show. */
	fd = sealed_memfd(MEMORY);
	for (int i = 0; i < 4; i++)
		write_to_locked_file(fd, has_mapped_sealed);
	assert_int_equal(count_descriptors_of(fd), 2);
	close(fd);
}

static void write_with_no_standard_descriptors(int socket, void *argument)
{
	int fd = sealed_memfd(MEMORY);
	struct child child = child_start(serve_file, &fd);
	struct connection conn;
	struct end end;

	lock_file(fd);
	end_open(&end, MEMORY, false);
	conn = connect_over(&end, child.socket, 4);
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	write_until(&conn, has_mapped_sealed);
	child_kill(child);
	end_close(&end);
	MUST(is_locked(fd));
	MUST(fcntl(STDIN_FILENO, F_GETFD) < 0 && fcntl(STDOUT_FILENO, F_GETFD) < 0);
}

static void peers_file_does_not_become_standard_output(void **state)
{
	in_child(write_with_no_standard_descriptors, NULL);
}

static void locks_on_an_exported_buffer_are_kept(void **state)
{
	struct ibv_dm *dm;
	struct end end;
	int fd;

	end_open(&end, 4096, false);
	dm = MUST(ibv_alloc_dm(end.context, &(struct ibv_alloc_dm_attr){ .length = 4096 }));
	fd = ibv_dm_export_dmabuf_fd(dm);
	lock_file(fd);
	assert_false(ibv_free_dm(dm));
	assert_true(is_locked(fd));
	close(fd);
	end_close(&end);
}

/* The file grows by a region at a time. */
static void serve_many_regions(int socket, void *argument)
{
	int fd = sealed_memfd(64);
	uint8_t *memory = map_file(fd, (size_t)REGIONS * 64);
	struct end end;

	end_open_at(&end, memory, 64);
	connect_over(&end, socket, 4);
	socket_barrier(socket);
	for (size_t i = 0; i < REGIONS; i++) {
		MUST(!ftruncate(fd, (off_t)(i + 1) * 64));
		socket_send(socket,
			    &MUST(ibv_reg_mr(end.pd, memory + i * 64, 64, ALL_ACCESS))->rkey,
			    sizeof(uint32_t));
	}
	socket_barrier(socket);
	for (size_t i = 0; i < REGIONS; i++)
		MUST(is_all(memory + i * 64, 64, (uint8_t)i));
}

static void write_to_many_regions(int socket, void *argument)
{
	struct child child = child_start(serve_many_regions, NULL);
	uint32_t rkeys[REGIONS];
	struct connection conn;
	struct end end;

	end_open(&end, MEMORY, false);
	conn = connect_over(&end, child.socket, 4);
	write_until(&conn, has_mapped_sealed);
	socket_barrier(child.socket);
	socket_receive(child.socket, rkeys, sizeof(rkeys));
	kernel_copies = 0;
	for (size_t i = 0; i < (size_t)2 * REGIONS; i++) {
		/* By the second round there is nothing left to map. */
		if (i == REGIONS)
			filter_call(SYS_fstatfs, SECCOMP_RET_KILL_PROCESS);
		conn.peer.rkey = rkeys[i % REGIONS];
		memset(end.memory + i % REGIONS * 64, (uint8_t)(i % REGIONS), 64);
		succeed(&conn, IBV_WR_RDMA_WRITE, i % REGIONS * 64, 64);
	}
	MUST(!kernel_copies && count_lines("/proc/self/maps", "memfd:sealed") == 1);
	socket_barrier(child.socket);
	child_finish(child);
}

static void regions_of_a_file_share_a_mapping(void **state)
{
	in_child(write_to_many_regions, NULL);
}

/* Returns whether this process's one mapping of the file has @flag among its VmFlags. */
static bool sealed_mapping_has(const char *flag)
{
	FILE *smaps = MUST(fopen("/proc/self/smaps", "re"));
	char line[512];

	while (!strstr(MUST(fgets(line, sizeof(line), smaps)), "memfd:sealed"))
		;
	while (!strstr(MUST(fgets(line, sizeof(line), smaps)), "VmFlags:"))
		;
	fclose(smaps);
	return strstr(line, flag);
}

static void serve_sparse_file(int socket, void *fd)
{
	struct end end;

	end_open(&end, MEMORY, false);
	connect_over(&end, socket, 4);
	socket_send(
		socket,
		&MUST(ibv_reg_mr_iova(end.pd, map_file(*(int *)fd, MEMORY), MEMORY, 0, ALL_ACCESS))
			 ->rkey,
		sizeof(uint32_t));
	socket_barrier(socket);
}

/* The file fits the usual ulimit -l. The peer's directory does not, so that is mapped first. */
static void write_with_all_locked(int socket, void *argument)
{
	const size_t size = 4 << 20;
	int fd = sealed_memfd(size);
	struct child child = child_start(serve_sparse_file, &fd);
	struct connection conn;
	struct rlimit limit;
	struct stat status;
	struct end end;

	kernel_copies = 0;
	end_open(&end, MEMORY, false);
	conn = connect_over(&end, child.socket, 4);
	write_until(&conn, has_copied_by_kernel);
	socket_receive(child.socket, &conn.peer.rkey, sizeof(conn.peer.rkey));
	conn.peer.address = 0;
	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur < 2 * size)
		print_message("nothing is locked: ulimit -l is too low\n");
	else
		MUST(!syscall(SYS_mlockall, MCL_FUTURE));
	write_until(&conn, has_mapped_sealed);
	MUST(!syscall(SYS_munlockall));
	MUST(!fstat(fd, &status) && (size_t)status.st_blocks * 512 < size);
	MUST(sealed_mapping_has(" dd"));
	child_kill(child);
}

static void holes_of_a_peers_file_take_no_memory(void **state)
{
	in_child(write_with_all_locked, NULL);
}

int files_tests(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(truncated_file_is_an_error),
		cmocka_unit_test(full_disk_is_an_error),
		cmocka_unit_test(own_truncated_file_is_an_error),
		cmocka_unit_test(locks_on_a_peers_file_are_kept),
		cmocka_unit_test(peers_file_does_not_become_standard_output),
		cmocka_unit_test(locks_on_an_exported_buffer_are_kept),
		cmocka_unit_test(regions_of_a_file_share_a_mapping),
		cmocka_unit_test(holes_of_a_peers_file_take_no_memory),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
