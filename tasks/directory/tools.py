"""A staff directory of made-up people."""

from typing import NamedTuple


class Person(NamedTuple):
    name: str
    short: str
    phone: str
    manager: str


# The Chinese names are written alike in both scripts, so a reply in either one grades the same.
# The last three people are kept for the worked examples.
ROWS = """\
Margaret Okafor,Peggy,0951-254-504,
Robert Lindqvist,Bob,0916-174-940,Margaret Okafor
Elizabeth Navarro,Liz,0978-196-474,Margaret Okafor
William Haddad,Bill,0984-159-619,Robert Lindqvist
Katherine Moreau,Kate,0937-138-188,Robert Lindqvist
Thomas Whitfield,Tom,0965-528-171,Elizabeth Navarro
Jennifer Castillo,Jen,0940-192-664,Elizabeth Navarro
Michael Brandt,Mike,0964-160-946,William Haddad
Rebecca Thornton,Becky,0982-226-328,William Haddad
Christopher Doyle,Chris,0984-163-690,William Haddad
Daniel Ferreira,Dan,0984-506-150,Katherine Moreau
Susan Kowalski,Sue,0938-147-670,Katherine Moreau
Samuel Ashby,Sam,0927-396-529,Katherine Moreau
Anthony Novak,Tony,0928-653-220,Thomas Whitfield
Victoria Mensah,Vicky,0983-415-673,Thomas Whitfield
Alexander Pruitt,Alex,0933-205-695,Thomas Whitfield
Joseph Tanaka,Joe,0983-754-292,Jennifer Castillo
Deborah Salazar,Debbie,0957-199-660,Jennifer Castillo
Nicholas Farrow,Nick,0918-677-161,Jennifer Castillo
Richard Adeyemi,Rick,0989-310-608,
Patricia Holloway,Trish,0978-537-895,Richard Adeyemi
Edward Marchetti,Ted,0950-576-699,Richard Adeyemi
Abigail Sorensen,Abby,0968-470-406,Patricia Holloway
Benjamin Rahman,Ben,0941-913-284,Patricia Holloway
Cynthia Delgado,Cindy,0941-183-688,Edward Marchetti
Matthew Gallagher,Matt,0948-637-606,Edward Marchetti
Jessica Varga,Jess,0953-846-559,Abigail Sorensen
Christine Bellamy,Chris,0946-723-174,Abigail Sorensen
Andrew Kimura,Andy,0925-624-528,Abigail Sorensen
Gregory Osborne,Greg,0931-875-450,Benjamin Rahman
Samantha Iqbal,Sam,0929-600-531,Benjamin Rahman
Timothy Larkin,Tim,0915-784-179,Benjamin Rahman
Pamela Dubois,Pam,0981-686-908,Cynthia Delgado
Alexandra Reyes,Alex,0950-448-811,Cynthia Delgado
Stephen Mbeki,Steve,0954-708-608,Cynthia Delgado
Amanda Petrov,Mandy,0984-916-567,Matthew Gallagher
Kenneth Sandoval,Ken,0918-960-195,Matthew Gallagher
Judith Winslow,Judy,0944-585-813,Matthew Gallagher
林志明,阿明,0918-162-848,
王美玲,小玲,0949-762-691,林志明
李家豪,阿豪,0967-391-833,林志明
周雅婷,婷婷,0959-784-455,王美玲
何俊宏,阿宏,0912-572-463,王美玲
高淑芬,阿芬,0931-725-219,李家豪
郭文雄,大雄,0973-160-323,李家豪
江佩珊,珊珊,0946-232-856,周雅婷
朱冠宇,小宇,0941-507-500,周雅婷
胡欣怡,小怡,0973-182-270,周雅婷
徐宗翰,阿翰,0967-511-662,何俊宏
曾思妤,思思,0945-240-938,何俊宏
方承恩,小恩,0965-984-663,何俊宏
石秀英,英子,0945-823-525,高淑芬
唐建平,阿平,0955-799-489,高淑芬
宋怡君,君君,0939-254-184,高淑芬
田柏安,安安,0932-254-337,郭文雄
白若琳,琳琳,0939-112-596,郭文雄
洪正德,阿德,0985-286-369,郭文雄
潘立新,老潘,0946-104-249,
袁海燕,燕子,0963-647-478,潘立新
沈浩然,浩子,0988-679-426,潘立新
彭雨桐,桐桐,0926-807-979,袁海燕
夏子涵,涵涵,0975-732-770,袁海燕
孟晨曦,小曦,0916-567-991,沈浩然
秦永康,阿康,0981-501-507,沈浩然
姚天宇,小宇,0961-503-206,彭雨桐
金慧敏,敏敏,0971-749-510,彭雨桐
侯文博,小博,0917-295-168,彭雨桐
丁佳琪,琪琪,0936-551-266,夏子涵
杜少峰,阿峰,0924-448-715,夏子涵
程心怡,小怡,0916-204-100,夏子涵
魏大川,川哥,0982-254-649,孟晨曦
薛玉梅,梅姐,0922-472-728,孟晨曦
任思哲,阿哲,0913-172-995,孟晨曦
崔玉蓉,蓉蓉,0936-728-485,秦永康
尹俊凡,小凡,0929-749-358,秦永康
邱月霞,阿霞,0954-716-472,秦永康
Leonard Quigley,Leo,0971-204-856,
Frederick Yates,Fred,0936-518-027,Leonard Quigley
Josephine Underhill,Josie,0958-730-149,Leonard Quigley
"""
PEOPLE = [Person(*row.split(",")) for row in ROWS.splitlines()]
# Former name to present name.
RENAMED = {
    "Susan Albright": "Susan Kowalski",
    "Pamela Hendricks": "Pamela Dubois",
    "Amanda Rowe": "Amanda Petrov",
    "白小芳": "白若琳",
    "尹志成": "尹俊凡",
}


def get_full_name(short_name: str) -> str:
    """Full name for a short name or nickname."""
    matches = _called(short_name)
    if len(matches) > 1:
        names = " and ".join(person.name for person in matches)
        raise LookupError(f"Several people go by {short_name}: {names}.")
    return (matches[0] if matches else _find(short_name)).name


def get_phone(full_name: str) -> str:
    """A person's phone number."""
    return _find(full_name).phone


def get_manager(full_name: str) -> str:
    """Full name of a person's manager."""
    person = _find(full_name)
    return person.manager or f"{person.name} has no manager."


def get_team(full_name: str) -> str:
    """Who reports directly to a person."""
    name = _find(full_name).name
    team = [person.name for person in PEOPLE if person.manager == name]
    return ", ".join(team) or f"Nobody reports to {name}."


def _key(name: str) -> str:
    return "".join(name.casefold().split())


def _called(short_name: str) -> list[Person]:
    return [person for person in PEOPLE if _key(person.short) == _key(short_name)]


def _find(name: str) -> Person:
    for person in PEOPLE:
        if _key(person.name) == _key(name):
            return person
    if _called(name):
        raise LookupError(f"{name} is a short name. Call get_full_name first.")
    for former, present in RENAMED.items():
        if _key(former) == _key(name):
            raise LookupError(f"{former} is now listed as {present}. Use that name.")
    raise LookupError(f"{name} is not in the directory.")
