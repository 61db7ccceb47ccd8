"""What the tracers find in real scripts, and that they leave the results alone."""

from gpu_repro.probe.protocol.events import OpDiffered
from probing import printed, script, sound


def test_numbers_that_stand_for_tensors_keep_their_type_promotion(project):
    body = """
        torch.set_num_threads(2)
        table, small = torch.randn(8, 64, requires_grad=True), torch.tensor(9, dtype=torch.int8)
        print("got", repr(small // 4), repr(small // 2.5), repr(small // True), repr(torch.isin(9, small)))
        for _ in range(4):
            rows = table[torch.randint(32, (20_000,)) // 4]
            (rows * torch.randn_like(rows)).sum().backward()
    """
    result = project.run(script(body), replay_ops=True)
    sound(result)
    assert printed(result, "got") == ["tensor(2, dtype=torch.int8) tensor(3.) tensor(9, dtype=torch.int8) tensor(True)"]
    assert [event.site.line for event in result.events(OpDiffered)] == [project.line_of("rows = ")]
