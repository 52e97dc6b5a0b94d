"""A robot on a table, steered by imagined movements: the hands turn it, and the feet drive it forwards.

With a simulated person, in two terminals:

    bci-mtml fit demo --out demo.model
    bci-mtml replay demo --wait
    python examples/robot.py demo.model --source replay

With an amplifier:

    python examples/robot.py me.model --board cyton --serial-port COM3
"""

import argparse
import math
from contextlib import suppress

from bci_mtml.online import listen

# For each command: the speed in centimetres a second, and the turn in degrees a second.
MOTIONS = {"left_hand": (0, 30), "right_hand": (0, -30), "feet": (10, 0)}


class Robot:
    """For a real one, switch its motors on in `start` and off in `stop`."""

    def __init__(self) -> None:
        self.x = self.y = self.heading = 0.0
        self._speed = self._turn = self._since = 0.0

    def start(self, label: str, time: float) -> None:
        self._speed, self._turn = MOTIONS.get(label, (0, 0))
        self._since = time

    def stop(self, time: float) -> None:
        seconds = time - self._since
        self.heading = (self.heading + self._turn * seconds) % 360
        self.x += self._speed * seconds * math.cos(math.radians(self.heading))
        self.y += self._speed * seconds * math.sin(math.radians(self.heading))
        self._speed = self._turn = 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a model file, or public")
    amplifier = parser.add_mutually_exclusive_group(required=True)
    amplifier.add_argument("--source", help="the name of an LSL stream")
    amplifier.add_argument("--board", help="a BrainFlow board")
    parser.add_argument("--serial-port", help="the board's port")
    args = parser.parse_args()
    options = {"serial_port": args.serial_port} if args.serial_port else None

    robot = Robot()
    with listen(args.model, source=args.source, board=args.board, board_options=options, give_up=10) as events:
        for event in events:
            if event.kind == "start":
                robot.start(event.label, event.time)
            else:
                robot.stop(event.time)
                print(f"After {event.label}: at ({robot.x:.0f}, {robot.y:.0f}) cm, facing {robot.heading:.0f} degrees.")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
