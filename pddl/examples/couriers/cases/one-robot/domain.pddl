; Robots carry parcels between the rooms of a clinic. Durations are in seconds.
(define (domain couriers)
  (:requirements :typing :durative-actions :numeric-fluents :timed-initial-literals)
  (:types robot room parcel)
  (:predicates
    (at ?r - robot ?p - room)
    (corridor ?from ?to - room)
    (open ?p - room)
    (in ?x - parcel ?p - room)
    (carries ?r - robot ?x - parcel)
    (empty ?r - robot))
  (:functions (metres ?from ?to - room) (speed ?r - robot))

  (:durative-action drive
    :parameters (?r - robot ?from ?to - room)
    :duration (= ?duration (/ (metres ?from ?to) (speed ?r)))
    :condition (and (at start (at ?r ?from)) (over all (corridor ?from ?to)) (over all (open ?to)))
    :effect (and (at start (not (at ?r ?from))) (at end (at ?r ?to))))

  (:durative-action load
    :parameters (?r - robot ?x - parcel ?p - room)
    :duration (= ?duration 10)
    :condition (and (at start (in ?x ?p)) (at start (empty ?r)) (over all (at ?r ?p)))
    :effect (and (at start (not (in ?x ?p))) (at start (not (empty ?r))) (at end (carries ?r ?x))))

  (:durative-action unload
    :parameters (?r - robot ?x - parcel ?p - room)
    :duration (= ?duration 10)
    :condition (and (at start (carries ?r ?x)) (over all (at ?r ?p)))
    :effect (and (at start (not (carries ?r ?x))) (at end (in ?x ?p)) (at end (empty ?r)))))
