from spebert_tf.learning.phrases import telling_phrases


def test_a_group_is_named_by_what_the_others_lack():
    rates = [
        "What is the exchange rate?",
        "the Exchange Rate is wrong",
        "is the exchange rate fair",
    ]
    parcels = ["Where is the parcel?", "the parcel is late", "is the parcel lost"]
    others = ["what is the time", "the app is slow", "is the shop open"]
    assert telling_phrases([rates, parcels], others) == [["exchange rate"], ["parcel"]]


def test_scripts_without_spaces_get_phrases_too():
    groups = [["我的快递没有到", "快递太慢了", "快递丢了"], ["想要退款", "退款还没到账", "请退款"]]
    assert telling_phrases(groups) == [["快递"], ["退款"]]


def test_groups_without_words_have_no_phrases():
    assert telling_phrases([[], ["", "?!"], ["12", "12"]]) == [[], [], []]


def test_japanese_words_come_whole_and_without_particles():
    passwords = ["パスワードを忘れた", "パスワードを変更したい", "新しいパスワードが届かない"]
    parcels = ["配送状況を教えて", "配送状況を確認したい", "昨日の配送状況は"]
    assert telling_phrases([passwords, parcels]) == [["パスワード"], ["配送状況"]]


def test_no_japanese_phrase_starts_or_ends_inside_a_word():
    own = ["パスワード再設定のメールが届きません", "商品が壊れていました"] * 9
    (found,) = telling_phrases([own], ["配達が遅いです", "請求書をください"] * 30)
    assert len(found) > 2
    for piece, word in (
        ("品", "商品"),
        ("届", "届きません"),
        ("きま", "届きません"),
        ("定", "再設定"),
    ):
        assert all(word in phrase for phrase in found if piece in phrase)
