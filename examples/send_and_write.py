#!/usr/bin/python3
# SPDX-License-Identifier: BSD-2-Clause
"""Connect two queue pairs with pyverbs, then send a message and write into the other's memory.

usage: anyverbs run examples/send_and_write.py [DEVICE [GID_INDEX]]

pyverbs is Debian's python3-pyverbs, or Fedora's. Two hosts would do just the same, and tell each
other the GID, the QP number, and the buffer's address and key over a socket.
"""
import sys
import time

from pyverbs import enums
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ, WC
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

PORT = 1
SIZE = 4096
ACCESS = enums.IBV_ACCESS_LOCAL_WRITE | enums.IBV_ACCESS_REMOTE_WRITE


class End:
    """One end of a connection: a queue pair, its completion queue and a registered buffer."""

    def __init__(self, device: str, gid_index: int) -> None:
        self.context = Context(name=device)
        self.gid_index = gid_index
        self.gid = self.context.query_gid(PORT, gid_index)
        self.pd = PD(self.context)
        self.cq = CQ(self.context, 16)
        self.buffer = MR(self.pd, SIZE, ACCESS)
        self.qp = QP(self.pd, QPInitAttr(qp_type=enums.IBV_QPT_RC, scq=self.cq, rcq=self.cq,
                                         cap=QPCap(max_send_wr=8, max_recv_wr=8)))

    def connect(self, peer: "End") -> None:
        route = GlobalRoute(dgid=peer.gid, sgid_index=self.gid_index)
        attr = QPAttr(port_num=PORT, path_mtu=enums.IBV_MTU_1024)
        attr.ah_attr = AHAttr(port_num=PORT, is_global=1, gr=route)
        attr.dest_qp_num = peer.qp.qp_num
        attr.qp_access_flags = ACCESS
        attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer = 14, 7, 7, 12
        self.qp.to_rts(attr)

    def piece(self, length: int) -> SGE:
        return SGE(self.buffer.buf, length, self.buffer.lkey)

    def request(self, opcode: int, data: bytes) -> SendWR:
        self.buffer.write(data, len(data))
        return SendWR(opcode=opcode, num_sge=1, sg=[self.piece(len(data))],
                      send_flags=enums.IBV_SEND_SIGNALED)

    def wait(self) -> WC:
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            for completion in self.cq.poll(1)[1]:
                if completion.status != enums.IBV_WC_SUCCESS:
                    sys.exit(f"a request failed with status {completion.status}")
                return completion
        sys.exit("no completion came")


def main(device: str = "soft0", gid_index: str = "0") -> None:
    sender, receiver = End(device, int(gid_index)), End(device, int(gid_index))
    sender.connect(receiver)
    receiver.connect(sender)

    # A send lands in a buffer that the receiver has posted, and completes at both ends.
    receiver.qp.post_recv(RecvWR(num_sge=1, sg=[receiver.piece(SIZE)]))
    sender.qp.post_send(sender.request(enums.IBV_WR_SEND, b"hello by send"))
    sender.wait()
    print("received:", receiver.buffer.read(receiver.wait().byte_len, 0).decode())

    # A write names the remote memory itself, and the receiver takes no part.
    text = b"hello by RDMA write"
    write = sender.request(enums.IBV_WR_RDMA_WRITE, text)
    write.set_wr_rdma(receiver.buffer.rkey, receiver.buffer.buf)
    sender.qp.post_send(write)
    sender.wait()
    print("found in memory:", receiver.buffer.read(len(text), 0).decode())


if __name__ == "__main__":
    try:
        main(*sys.argv[1:3])
    except (PyverbsError, ValueError) as error:
        sys.exit(str(error))
