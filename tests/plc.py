"""A PLC's side of the handshake."""

from pymodbus.client import ModbusTcpClient

from flawline_client.gateway.plc.modbus import ControlBit, StatusBit
from scenes import eventually

VERDICTS = StatusBit.PASS | StatusBit.FAIL | StatusBit.FAULT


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
        eventually(lambda: self.has(StatusBit.READY))
        self.write(ControlBit.TRIGGER, model, *divmod(part, 65536))
        assert self.has(StatusBit.TRIGGER_TAKEN)
        self.write(0)

    def result(self):
        eventually(lambda: self.has(StatusBit.RESULT_VALID))
        status, fault, high, low, *_ = self.read()
        self.write(ControlBit.ACKNOWLEDGE)
        assert not self.has(StatusBit.RESULT_VALID | VERDICTS)
        self.write(0)
        return high * 65536 + low, status & VERDICTS, fault
