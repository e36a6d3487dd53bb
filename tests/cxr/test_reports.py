import pytest

from pleura.cxr.reports import MAX_CHARACTERS, MAX_PASSAGE, ReportLabeller
from pleura.errors import PleuraError

pytest.importorskip("medspacy")


@pytest.fixture(scope="module")
def labeller():
    return ReportLabeller()


PRESENT = [
    "Bilateral airspace opacities.",
    "NO PNEUMOTHORAX. PATCHY OPACITIES IN BOTH LUNGS.",
    "no effusion. bibasilar infiltrates",
    "No effusion\nDiffuse ground-glass\nopacities.",
    "Right upper lobe consolidation. There is also a lingular infiltrate.",
    "Opacities in the right and left lower lobes.",
    "Opacity at the right base and consolidation at the left base.",
    "Airspace disease, right greater than left.",
    "No significant change in bilateral opacities.",
    "No change in the bilateral opacities.",
    "Bilateral opacities have not resolved.",
    "Partial resolution of bilateral infiltrates.",
    "No pneumothorax, but there are opacities bilaterally.",
    "Bilateral opacities without effusion.",
    "Bibasilar opacities may represent atelectasis or pneumonia.",
    "Moderate pulmonary edema.",
    "Findings are consistent with ARDS.",
    "HISTORY: cough. FINDINGS: Multifocal pneumonia.",
    "INDICATION: Cough\nFINDINGS\nBilateral opacities.",
    "Comparison: None.\n\nBilateral opacities.",
    "Left effusion with bilateral opacities.",
    "Bilateral opacities are new, and the effusion has resolved.",
    # Intensive care.
    "Widespread ground-glass opacification, worse on the left.",
    "Diffuse airspace disease, most confluent in the right lower lobe.",
    "Extensive airspace shadowing, more marked on the right.",
    "Patchy consolidation, left-sided predominance.",
    "Multifocal consolidation, predominantly in the left lung.",
    "Diffuse opacities, particularly at the right base, with a small left effusion.",
    "Pulmonary oedema, asymmetric on the right.",
    "Diffuse alveolar opacities with relative sparing of the left apex.",
    "Four-quadrant airspace disease.",
    "Consolidation involves all five lobes.",
    "Perihilar opacities in a bat-wing distribution.",
    "B/L GGOs, R>L.",
    "Dense consolidation in the right lung and, to a lesser extent, the left lung.",
    "ETT in the right main bronchus with diffuse opacities.",
    "Right IJ tip in the right atrium, diffuse hazy opacities.",
    "Left ventricular failure with pulmonary oedema.",
    "Pulmonary edema with consolidation at the left base.",
    "Diffuse opacities with consolidation in the left lower lobe.",
    "No pneumothorax, worsening bilateral airspace opacities.",
    "No pneumothorax and bilateral opacities are unchanged.",
    "No appreciable short interval change to the bilateral infiltrates.",
    "Not significantly changed diffuse opacities.",
    "Lines and tubes: unchanged. Lungs: generalised airspace change.",
    "Near complete white-out of both lungs on ECMO.",
    "Opacities are greater in the right lung than in the left.",
    "Right lung consolidation is worse, and there is new opacity on the left.",
    "NG tube not well seen, diffuse airspace opacities.",
    "New consolidation in the right upper lobe, with similar changes in the contralateral lung.",
    "Right upper lobe consolidation with contralateral ground-glass opacity.",
    "No pneumothorax following line insertion, diffuse bilateral infiltrates as before.",
    "Almost complete resolution of the bilateral opacities.",
    "Near-complete resolution of the bilateral opacities.",
    "Bilateral opacities, pneumonia is unlikely.",
    "Bilateral infiltrates, pneumothorax not seen.",
]
ABSENT = [
    "Right lung opacities, most confluent in the right lower lobe.",
    "Opacity, most prominent at the left base.",
    "Left lower lobe consolidation is worse.",
    "Diffuse opacities sparing the left lung.",
    "Consolidation in all lobes of the right lung.",
    "Bilateral chest drains with right lower lobe consolidation.",
    "Bilateral effusions, worse on the left, with left basal consolidation.",
    "Effusion, worse on the left. Complete white-out of the left hemithorax.",
    "Re-expansion edema in the right lung.",
    "Symmetric lung volumes with a right basal opacity.",
    "No consolidation, edema or effusion is present in either lung.",
    "The lungs are clear bilaterally.",
    "No focal consolidation, effusion or edema in either lung.",
    "There is no evidence of\nbilateral infiltrates.",
    "Bilateral opacities have resolved.",
    "Interval resolution of bilateral opacities.",
    "Bilateral infiltrates are not seen.",
    "Edema: none.",
    "Right lower lobe pneumonia.",
    "Diffuse opacity throughout the right lung.",
    "Opacities in the right middle and lower lobes.",
    "Right lung opacity; the left lung is clear.",
    "Right lower lobe consolidation and small left pleural effusion.",
    "Bilateral pleural effusions.",
    "Bilateral effusions, left greater than right with left basilar opacities.",
    "Left chest tube with opacity at the right base.",
    "Right basilar opacity. No left-sided infiltrate.",
    "INDICATION: ARDS, bilateral pneumonia. FINDINGS: Clear lungs.",
    "INDICATION: Known ARDS.\n\nLungs are clear.",
    "Soft tissue edema of the neck.",
    "Right lower lobe opacity, likely edema.",
    "Unilateral re-expansion pulmonary oedema after drainage.",
    "Pulmonary edema is unlikely.",
    "Bilateral infiltrates, effusion or pneumothorax are not seen.",
    "Right lung consolidation with contralateral mediastinal shift.",
    "Right lower lobe consolidation; the contralateral lung is normal.",
    "Right lower lobe consolidation with no contralateral opacity.",
]
EQUIVOCAL = [
    "Possible bilateral infiltrates.",
    "Bilateral pneumonia cannot be excluded.",
    "Cannot rule out mild pulmonary edema.",
    "Right lower lobe pneumonia. Questionable left basilar opacity.",
    "Bibasilar atelectasis.",
]


@pytest.mark.parametrize(
    ("report", "answer"),
    [
        *((report, "present") for report in PRESENT),
        *((report, "absent") for report in ABSENT),
        *((report, "equivocal") for report in EQUIVOCAL),
    ],
)
def test_answers(labeller, report, answer):
    assert labeller.label(report).answer == answer


def test_keywords_and_side(labeller):
    label = labeller.label("Left basilar opacity, possibly pneumonia. No pneumothorax.")
    assert label.laterality == "left"
    assert label.keywords == {"opacity": "positive", "pneumonia": "uncertain", "pneumothorax": "negative"}


@pytest.mark.parametrize(
    ("start", "repeated", "end", "answer"),
    [
        ("", "no effusion but right opacity and ", "there is a left infiltrate", "present"),
        ("no ", "bilateral opacity, edema, ", "or bilateral pneumonia", "absent"),
        ("possible ", "bilateral opacity edema ", "", "equivocal"),
        ("", "No edema. Left opacity. ", "", "absent"),
    ],
)
def test_a_run_on_report_is_judged_in_short_passages(start, repeated, end, answer, labeller, monkeypatch):
    lengths, judge = [], labeller._mentions
    monkeypatch.setattr(labeller, "_mentions", lambda passage: lengths.append(len(passage)) or judge(passage))
    report = start + repeated * 500 + end
    assert labeller.label(report).answer == answer
    assert max(lengths) <= MAX_PASSAGE and sum(lengths) < 1.1 * len(report)


def test_report_text_is_not_logged(labeller):
    from loguru import logger

    messages = []
    sink = logger.add(messages.append)
    labeller.label("A private sentence. And another.")
    logger.remove(sink)
    assert not messages


@pytest.mark.parametrize("report", [" . ", "a" * (MAX_CHARACTERS + 1)], ids=["empty", "long"])
def test_limits(labeller, report):
    with pytest.raises(PleuraError):
        labeller.label(report)
