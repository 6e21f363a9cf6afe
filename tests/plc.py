"""A PLC's side of the handshake."""

from pymodbus.client import ModbusTcpClient

from flawline_client.gateway.handshake import Control, Status
from scenes import eventually

VERDICTS = Status.PASS | Status.FAIL | Status.FAULT


class Plc:
    """It keeps one connection open."""

    def __init__(self, address):
        self._modbus = ModbusTcpClient(address.host, port=address.port, timeout=30)
        self.write(0)

    def write(self, *words, at=0):
        assert not self._modbus.write_registers(at, list(words)).isError()

    def read(self):
        return self._modbus.read_holding_registers(100, count=10).registers

    def close(self):
        self._modbus.close()

    def has(self, bit):
        return bool(self.read()[0] & bit)

    def trigger(self, part, model=0):
        self.write(0, model)
        eventually(lambda: self.has(Status.READY))
        self.write(Control.TRIGGER, model, *divmod(part, 65536))
        assert self.has(Status.TRIGGER_TAKEN)
        self.write(0)

    def result(self):
        eventually(lambda: self.has(Status.RESULT_VALID))
        status, fault, high, low, *_ = self.read()
        self.write(Control.ACKNOWLEDGE)
        assert not self.has(Status.RESULT_VALID | VERDICTS)
        self.write(0)
        return high * 65536 + low, status & VERDICTS, fault
