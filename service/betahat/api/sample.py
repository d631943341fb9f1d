"""A small made-up table of house sales, for the examples in the OpenAPI document."""

# fmt: off
SAMPLE: dict[str, list[int] | list[str]] = {
    "price": [
        413, 454, 176, 385, 353, 310, 377, 239, 486, 199, 217, 275,
        310, 258, 176, 195, 181, 213, 209, 527, 275, 350, 411, 299,
    ],
    "area": [
        145, 163, 58, 164, 118, 124, 140, 93, 187, 62, 92, 106,
        132, 110, 72, 61, 55, 61, 75, 189, 80, 143, 156, 86,
    ],
    "age": [
        17, 26, 16, 58, 11, 53, 48, 50, 7, 24, 38, 30,
        40, 40, 40, 4, 57, 33, 54, 17, 22, 52, 12, 4,
    ],
    "rooms": [
        5, 6, 1, 5, 3, 4, 3, 3, 6, 2, 2, 3,
        3, 2, 2, 1, 3, 2, 1, 6, 2, 4, 5, 1,
    ],
    "district": [
        "Harbour", "Centre", "Harbour", "Hills", "Centre", "Harbour",
        "Centre", "Harbour", "Hills", "Hills", "Hills", "Harbour",
        "Harbour", "Hills", "Hills", "Hills", "Centre", "Centre",
        "Centre", "Centre", "Centre", "Harbour", "Hills", "Harbour",
    ],
    "sold": [
        "2024-01-08", "2024-01-22", "2024-02-05", "2024-02-19", "2024-03-04", "2024-03-18",
        "2024-04-01", "2024-04-15", "2024-04-29", "2024-05-13", "2024-05-27", "2024-06-10",
        "2024-06-24", "2024-07-08", "2024-07-22", "2024-08-05", "2024-08-19", "2024-09-02",
        "2024-09-16", "2024-09-30", "2024-10-14", "2024-10-28", "2024-11-11", "2024-11-25",
    ],
    "agent": [
        "Eva", "Dev", "Ada", "Eva", "Cleo", "Cleo",
        "Dev", "Finn", "Ada", "Eva", "Ben", "Dev",
        "Ada", "Cleo", "Finn", "Ben", "Ben", "Eva",
        "Dev", "Cleo", "Ada", "Ben", "Finn", "Finn",
    ],
}
# fmt: on
