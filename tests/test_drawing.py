from mmdino.apis.drawing import legible


def test_a_name_that_the_font_lacks_goes_by_its_number():
    names = ["leucócito", "тромбоцит", "红细胞"]
    assert [legible(name, 7) for name in names] == [*names[:2], "class 7"]
