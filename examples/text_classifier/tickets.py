"""Generated support tickets, each to be routed to one of six teams. They overlap, as real ones do."""

import random

import torch

TOPICS = {
    "billing": "invoice charge refund card payment receipt price plan tax overdue discount renewal",
    "shipping": "parcel courier delivery tracking address customs late warehouse label depot route van",
    "account": "password login email profile locked verify username reset session code phone identity",
    "hardware": "battery screen cable charger fan keyboard broken port speaker hinge overheats dent",
    "software": "crash update install error freeze version plugin export sync driver patch settings",
    "returns": "exchange return size damaged wrong box warranty replacement missing colour label refund",
}
FILLER = (
    "hello i my the a is was and but not still again since yesterday today please help could you look at "
    "this it has been with after before about order team thanks urgent week twice already tried cannot"
)
PAD, CLS, MASK = range(3)
WORDS = sorted({word for text in [FILLER, *TOPICS.values()] for word in text.split()})
VOCABULARY = {word: number for number, word in enumerate(WORDS, MASK + 1)}
LENGTH = 64


def make_tickets(count, seed):
    """Token ids, and the team that each ticket is for."""
    rng = random.Random(seed)
    topics, filler = [text.split() for text in TOPICS.values()], FILLER.split()
    rows, teams = [], []
    for _ in range(count):
        team, aside = rng.sample(range(len(topics)), 2)
        sources = rng.choices([topics[team], topics[aside], filler], [11, 6, 83], k=rng.randrange(24, LENGTH))
        ids = [CLS, *(VOCABULARY[rng.choice(source)] for source in sources)]
        rows.append(ids + [PAD] * (LENGTH - len(ids)))
        teams.append(team)
    return torch.tensor(rows), torch.tensor(teams)
