"""python -m benchmarks.diagnose.inspector: what ExecuTorch's Inspector shows of MiniLM in int8.

It needs the model to be lowered again, with an ETRecord.
"""

import tempfile
from pathlib import Path

from benchmarks.diagnose import networks


def main() -> None:
    from executorch.devtools import Inspector
    from executorch.runtime import Runtime

    made, x = (
        networks.lowering("minilm", "int8", generate_etrecord=True),
        networks.inputs("minilm")[1],
    )
    with tempfile.TemporaryDirectory() as folder:
        record, dump, values = (str(Path(folder, name)) for name in ("record", "dump", "values"))
        etrecord = made.get_etrecord()
        etrecord.update_representative_inputs((x,))
        etrecord.save(record)
        program = Runtime.get().load_program(
            made.buffer, enable_etdump=True, debug_buffer_size=10**8
        )
        program.load_method("forward").execute([x])
        program.write_etdump_result_to_file(dump, values)
        inspector = Inspector(dump, etrecord=record, debug_buffer_path=values)
        events = [event for block in inspector.event_blocks for event in block.events]
        inside = [event for event in events if event.is_delegated_op]
        calls = sum(event.name == "DELEGATE_CALL" for event in events)
        valued = sum(bool(event.debug_data) for event in inside)
        print(f"{calls} delegate calls. Of {len(inside)} events inside them, {valued} have values.")
        try:
            print(inspector.calculate_numeric_gap("SNR")[["aot_ops", "gap"]].to_string())
        except ValueError as error:
            print(f"calculate_numeric_gap raises ValueError: {error}")


if __name__ == "__main__":
    main()
