; A gardener waters beds from a can. A full can is slow to carry, so how much is drawn at the tap
; already says something about the goal.
(define (domain watering)
  (:requirements :typing :numeric-fluents)
  (:types place)
  (:predicates (at ?p - place) (path ?from ?to - place) (tap ?p - place) (bed ?p - place))
  (:functions (in-can) (can-size) (watered ?p - place) (effort))

  (:action draw
    :parameters (?p - place)
    :precondition (and (at ?p) (tap ?p) (<= (+ (in-can) 1) (can-size)))
    :effect (and (increase (in-can) 1) (increase (effort) 1)))

  (:action walk
    :parameters (?from ?to - place)
    :precondition (and (at ?from) (path ?from ?to))
    :effect (and (not (at ?from)) (at ?to) (increase (effort) (+ 1 (* 0.25 (in-can))))))

  (:action pour
    :parameters (?p - place)
    :precondition (and (at ?p) (bed ?p) (>= (in-can) 1))
    :effect (and (decrease (in-can) 1) (increase (watered ?p) 1) (increase (effort) 1))))
