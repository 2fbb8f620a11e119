"""Names for scenes. The devkit and the detectors tell train from val by nothing else."""

_RANGES = {
    "train": (
        "1-2 4-11 19-34 41-76 120-135 138-139 149-152 154-155 157-168 170-185 187-188 190-196 "
        "199-200 202-204 206-214 218-220 222 224-264 283-306 315-318 321 323-324 328 347-386 "
        "388-403 405-408 410-459 461-465 467-469 471-472 474-480 499-502 504-515 517-518 525-539 "
        "541-546 566 568 570-578 580 582-600 639-679 681 683-689 695-698 700-701 703-719 726-728 "
        "730-731 733-741 744 746-747 749-752 757-765 767-769 786-787 789-792 803-806 808-813 "
        "815-817 819-822 847-856 858 860-866 868-873 875-878 880 882-903 945 947 949 952-953 "
        "955-961 975-984 988-992 994-1025 1044-1058 1074-1102 1104-1110"
    ),
    "val": (
        "3 12-18 35-36 38-39 92-110 221 268-278 329-332 344-346 519-524 552-565 625-627 629-630 "
        "632-638 770-771 775 777-778 780-784 794-800 802 904-917 919-931 962-963 966-969 971-972 "
        "1059-1073"
    ),
}
_BEYOND = 20_000


def official_names(split: str) -> list[str]:
    spans = ([int(end) for end in span.split("-")] for span in _RANGES[split].split())
    return [f"scene-{number:04d}" for span in spans for number in range(span[0], span[-1] + 1)]


def scene_name(split: str, index: int) -> str:
    """One of the split's official names. Past their end, one that detectors take for val."""
    names = official_names(split)
    return names[index] if index < len(names) else f"scene-{_BEYOND + index}"
