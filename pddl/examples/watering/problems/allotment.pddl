; shed - gate - herbs
;         |
;        lawn - beans
;         |
;       marrows
(define (problem allotment)
  (:domain watering)
  (:objects shed gate lawn herbs beans marrows - place)
  (:init
    (at shed) (tap shed) (bed herbs) (bed beans) (bed marrows)
    (path shed gate) (path gate shed) (path gate herbs) (path herbs gate)
    (path gate lawn) (path lawn gate) (path lawn beans) (path beans lawn)
    (path lawn marrows) (path marrows lawn)
    (= (in-can) 0) (= (can-size) 5) (= (effort) 0)
    (= (watered herbs) 0) (= (watered beans) 0) (= (watered marrows) 0))
  (:goal (>= (watered herbs) 1))
  (:metric minimize (effort)))
