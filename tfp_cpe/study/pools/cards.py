"""Sharing a graphics card's memory among the workers that fit on it."""

import csv
import os
import shutil
import subprocess
from dataclasses import dataclass

from tfp_cpe.checks import InputError

_CONTEXT_MEGABYTES = 600  # What CUDA and its libraries take in each process, outside of TensorFlow's cap.
_LEAST_MEGABYTES = 200


@dataclass(frozen=True)
class _Card:
    number: str
    uuid: str
    product: str
    free_megabytes: int


def card_names(gpus: list[int]) -> list[str]:
    """What `CUDA_VISIBLE_DEVICES` calls those `gpus`, which count among the ones that this process sees."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not listed:
        return [str(gpu) for gpu in gpus]
    names = listed.split(",")
    return [names[gpu].strip() for gpu in gpus]


def megabytes_for_each(card_name: str, num_workers: int) -> int | None:
    """The cap for each worker on a card. TensorFlow gives no memory back, so without one a worker starves the rest.

    Returns:
        None for a worker that has the card to itself, and for a card whose memory NVIDIA's driver doesn't report.
    """
    if num_workers == 1:
        return None
    free = _free_megabytes(card_name)
    if free is None:
        return None
    share = free // num_workers - _CONTEXT_MEGABYTES
    if share < _LEAST_MEGABYTES:
        raise InputError(
            f"The GPU has {free:,} MiB free, which is too little for {num_workers} workers. Lower `workers`, or pass "
            "`device='cpu'`."
        )
    return share


def _free_megabytes(card_name: str) -> int | None:
    cards = _listed_cards()
    are_alike = len({card.product for card in cards}) == 1
    if not card_name.isdigit():
        candidates = [card for card in cards if card.uuid.startswith(card_name)]
    elif are_alike or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        candidates = [card for card in cards if card.number == card_name]
    else:
        candidates = cards  # CUDA numbers unlike cards by their speed and the driver doesn't, so it may be any.
    return min((card.free_megabytes for card in candidates), default=None)


def _listed_cards() -> list[_Card]:
    program = shutil.which("nvidia-smi")
    if program is None:
        return []
    query = [program, "--query-gpu=index,uuid,name,memory.free", "--format=csv,noheader,nounits"]
    listing = subprocess.run(query, capture_output=True, text=True).stdout
    cards = []
    for row in csv.reader(listing.splitlines(), skipinitialspace=True):
        if len(row) == 4 and row[3].isdigit():
            cards.append(_Card(number=row[0], uuid=row[1], product=row[2], free_megabytes=int(row[3])))
    return cards
