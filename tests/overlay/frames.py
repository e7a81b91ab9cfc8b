"""Sends a VXLAN frame to each MAC address in turn, and prints those that a test's container takes.

frames.py NETNS HOST VXLAN_ID ADDRESS MAC...
"""

import ctypes
import socket
import struct
import sys

CLONE_NEWNET = 0x40000000
PORT = 5124


def frame(vxlan_id: int, mac: str, address: str) -> bytes:
    datagram = struct.pack("!4H", PORT, PORT, 8 + len(mac), 0) + mac.encode()
    ends = socket.inet_aton("198.18.0.1") + socket.inet_aton(address)
    header = struct.pack("!BBHIBBH", 0x45, 0, 20 + len(datagram), 0, 64, 17, 0) + ends
    total = sum(struct.unpack("!10H", header))
    header = header[:10] + struct.pack("!H", -total % 0xFFFF) + header[12:]
    ethernet = bytes.fromhex(mac.replace(":", "") + "020000000002" + "0800")
    return struct.pack("!II", 0x08000000, vxlan_id << 8) + ethernet + header + datagram


def main() -> None:
    netns, host, vxlan_id, address, *macs = sys.argv[1:]
    outside = socket.socket(type=socket.SOCK_DGRAM)
    with open(netns) as file:
        if ctypes.CDLL(None).setns(file.fileno(), CLONE_NEWNET) != 0:
            sys.exit(f"cannot enter {netns}")
    inside = socket.socket(type=socket.SOCK_DGRAM)
    inside.bind(("", PORT))
    inside.settimeout(60)
    for mac in macs:
        for to in [address] if mac == macs[-1] else [address, "255.255.255.255"]:
            outside.sendto(frame(int(vxlan_id), mac, to), (host, 7400))
    taken = ""
    while taken != macs[-1]:
        taken = inside.recv(100).decode()
        print(taken)


if __name__ == "__main__":
    main()
