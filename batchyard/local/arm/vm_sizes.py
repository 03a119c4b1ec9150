"""The VM sizes that the local cloud's regions offer, with their quota families as Azure spells them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VmSize:
    name: str
    family: str
    cores: int
    gpus: int
    spot: bool


# Sizes that Azure listed with `LowPriorityCapable: False`.
_NO_SPOT = ("NC64as_T4_v3", "ND96asr_v4")


def _family(family: str, pattern: str, gpus_by_cores: dict[int, int]) -> list[VmSize]:
    names = {cores: pattern.format(cores) for cores in gpus_by_cores}
    return [
        VmSize(f"Standard_{names[cores]}", family, cores, gpus, names[cores] not in _NO_SPOT)
        for cores, gpus in gpus_by_cores.items()
    ]


_CPU: dict[int, int] = dict.fromkeys((2, 4, 8, 16, 32, 48, 64, 96), 0)
OFFERED = [
    *_family("Standard NCASv3_T4 Family", "NC{}as_T4_v3", {4: 1, 8: 1, 16: 1, 64: 4}),
    *_family("standardNCADSA100v4Family", "NC{}ads_A100_v4", {24: 1, 48: 2, 96: 4}),
    *_family("standardNCADSH100v5Family", "NC{}ads_H100_v5", {40: 1}),
    *_family("standardNCADSH100v5Family", "NC{}adis_H100_v5", {80: 2}),
    *_family("StandardNVADSA10v5Family", "NV{}ads_A10_v5", {6: 1, 12: 1, 18: 1, 36: 1, 72: 2}),
    *_family("StandardNVADSA10v5Family", "NV{}adms_A10_v5", {36: 1}),
    *_family("standardNDSv2Family", "ND{}rs_v2", {40: 8}),
    *_family("Standard NDASv4_A100 Family", "ND{}asr_v4", {96: 8}),
    *_family("standard NDAMSv4_A100Family", "ND{}amsr_A100_v4", {96: 8}),
    *_family("standardNDSH100v5Family", "ND{}isr_H100_v5", {96: 8}),
    *_family("standardNDISRH200V5Family", "ND{}isr_H200_v5", {96: 8}),
    *_family("standardDSv5Family", "D{}s_v5", _CPU),
    *_family("standardDDSv5Family", "D{}ds_v5", _CPU),
    *_family("standardDASv5Family", "D{}as_v5", _CPU),
    *_family("standardDADSv5Family", "D{}ads_v5", _CPU),
    *_family("standardEDSv5Family", "E{}ds_v5", _CPU),
    *_family("standardFSv2Family", "F{}s_v2", dict.fromkeys((2, 4, 8, 16, 32, 48, 64, 72), 0)),
]
FAMILIES = list(dict.fromkeys(size.family for size in OFFERED))
